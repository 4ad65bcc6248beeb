"""Backup and restore."""

import fcntl
import os
import subprocess
import sys
import threading
import zipfile

import pytest

import brokerd_client as client
from brokerd.store import backup
from record_formats import FOLDER
from support.helpers import PATIENCE, begin, column, dead, do, drain, in_thread, take, texts
from support.sites import await_quiet, await_state, collect, cut


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "backup.zip"


def test_a_backup_under_traffic_is_one_cut_and_its_dialogs_go_on(
    daemon, broker, command, archive, start_daemon, tmp_path
):
    stop, dialog = threading.Event(), begin(broker, "0")
    do(broker, "set_state", "sent", 1, service="shop")

    def produce():
        while not stop.is_set():
            with broker.transaction() as tx:
                sent = tx.get_state("sent", service="shop")
                tx.send(dialog, str(sent))
                tx.set_state("sent", sent + 1, service="shop")

    producing = in_thread(produce)
    assert "verified" in command("--url", daemon.url, "backup", archive)
    stop.set()
    producing.result(PATIENCE)
    assert archive.stat().st_mode & 0o777 == 0o600
    assert "--force" in command("--url", daemon.url, "backup", archive, status=1)
    command("restore", archive, "--data", tmp_path / "restored")
    restored = start_daemon("restored")
    assert client.address.parse(restored.url).secret == client.address.parse(daemon.url).secret
    with client.connect(restored.url) as again:
        sent = do(again, "get_state", "sent", service="shop")
        do(again, "send", dialog, str(sent))
        assert texts(drain(again)) == list(map(str, range(sent + 1)))


def test_restore_overwrites_nothing_and_refuses_a_bad_file(
    daemon, broker, command, archive, tmp_path
):
    command("--url", daemon.url, "backup", archive)
    data, whole = daemon.settings.data, archive.read_bytes()
    assert "in use" in command("restore", archive, "--data", data, "--force", status=1)
    daemon.stop()
    assert "not empty" in command("restore", archive, "--data", data, status=1)
    before = (data / "broker.db").read_bytes()
    for bad in (whole[:-20], whole[:500] + b"damage" + whole[506:], b""):
        (tmp_path / "bad").write_bytes(bad)
        assert "damaged" in command(
            "restore", tmp_path / "bad", "--data", data, "--force", status=1
        )
    command("restore", archive, "--data", data, "--force")
    assert [path.read_bytes() for path in data.glob("replaced-*/broker.db")] == [before]


def test_a_copy_never_contacts_the_originals_peers(sites, command, archive, open_site, tmp_path):
    shop = sites.shop
    shop.create_route("direct", f"tcp://127.0.0.1:{sites.proxy.port}", service="elsewhere")
    begin(shop, "local", target="shop")
    cut(sites)
    begin(shop, "in flight")
    command("--url", sites.shop_daemon.url, "backup", archive)
    command("restore", archive, "--data", tmp_path / "copy", "--as-copy")
    daemon, copy = open_site("copy")
    daemon.advance(0)
    assert (copy.view("links"), column(copy, "routes", "address")) == ([], ["LOCAL"])
    assert copy.certificate() != shop.certificate() and dead(copy) == ["in flight"]
    assert texts(take(copy, "shop")) == ["local"]
    sites.proxy.refusing = False
    await_state(shop, "up")
    assert texts(collect(sites.office, 1)) == ["in flight"]
    await_quiet(shop)


def test_backup_imports_no_module_that_only_unix_has(daemon, broker, archive):
    do(broker, "tsql", "CREATE TABLE t (n INT)")
    hidden = ["fcntl", "grp", "pwd", "resource", "uvloop"]  # click itself takes termios on Unix
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({hidden}));"
        "from brokerd.cli import main; main()"
    )
    command = [sys.executable, "-c", program, "--url", daemon.url, "backup", archive]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "verified" in done.stdout, done.stderr


def test_a_backup_and_its_name_are_flushed_from_the_drives_cache_on_macos(tmp_path, monkeypatch):
    with zipfile.ZipFile(FOLDER / "backup-1.zip") as bundle:
        bundle.extractall(tmp_path / "files", ["broker.db", "tables/2.db"])
    flushed, archive = [], tmp_path / "backup.zip"
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, how: flushed.append((os.fstat(file)[1], how)))
    backup.pack(tmp_path / "files", archive)
    assert flushed == [(archive.stat().st_ino, 51), (tmp_path.stat().st_ino, 51)]
