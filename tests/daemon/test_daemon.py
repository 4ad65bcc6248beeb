"""Starting and stopping, the data directory, and settings."""

import asyncio
import os
import resource
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress

import pytest
import uvloop

from brokerd import settings
from brokerd.daemon import running
from brokerd.store import schema
from brokerd_client import CommitUnknown, ConnectionLost, connect
from brokerd_client.address import parse
from support.helpers import PATIENCE, begin, drain, eventually, take, texts
from support.wire import Wire

SERVE = [sys.executable, "-m", "brokerd", "serve"]


def refusal(data, *flags):
    command = [*SERVE, "--data", str(data), "--listen", "127.0.0.1:0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0 and len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def test_serve_says_where_it_is_and_stops_cleanly(child):
    url_file = child.data / "admin.url"
    url = url_file.read_text()
    with connect(child.url) as broker:
        broker.create_service("shop")
        begin(broker, "kept", target="shop")
        holding = broker.transaction()
        holding.receive("shop")
        assert child.stop() == 0
        log = child.log.read_text()
        assert "Listening on 127.0.0.1:" in log and str(child.data) in log and "Stopped" in log
        assert url.split(":")[2].split("@")[0] not in log
        child.start()
        assert [(m.text, m.attempts) for m in take(broker, "shop")] == [("kept", 1)]
    assert url_file.read_text() == url
    assert {stat.S_IMODE(path.stat().st_mode) for path in child.data.iterdir()} == {0o600}


@pytest.mark.parametrize("tls", [False, True])
def test_it_stops_at_whichever_step_of_accepting_a_connection(tmp_path, tls):
    chosen = {"listen": "127.0.0.1:0", "link": "127.0.0.1:0", "http": "127.0.0.1:0", "tls": tls}
    chosen = {name: settings.parse(name, value) for name, value in chosen.items()}

    async def stop_after(rounds):
        async with asyncio.timeout(PATIENCE):
            async with running(settings.Settings(data=tmp_path, **chosen)) as daemon:
                await asyncio.sleep(0.01)
                ports = parse(daemon.url).port, daemon.link.port, daemon.http.port
                callers = [socket.create_connection(("127.0.0.1", port)) for port in ports]
                for _ in range(rounds):
                    await asyncio.sleep(0)
        return callers

    for rounds in range(8):
        for caller in uvloop.run(stop_after(rounds)):
            with caller, suppress(ConnectionResetError):
                caller.settimeout(PATIENCE)
                assert caller.recv(1) == b""


def test_stray_signals_are_logged_and_end_nothing(child):
    with connect(child.url, reconnect_timeout=0) as broker:
        for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM):
            child.process.send_signal(number)
            eventually(lambda name=number.name: f"Ignored {name}" in child.log.read_text())
        assert broker.status()["healthy"]
    assert child.stop() == 0


@pytest.mark.parametrize("loss", ["terminal", "pipe", "closed streams"])
def test_the_daemon_outlives_its_log(tmp_path, loss):
    ours, its = os.openpty() if loss == "terminal" else os.pipe()
    # A session's leader gets SIGHUP when the first terminal that it opened is closed.
    redirection = {"terminal": f"<>{os.ttyname(its)}" if os.isatty(its) else "", "pipe": ""}
    script = f'exec "$@" {redirection.get(loss, "<&- 2>&-")}'
    command = ["sh", "-c", script, "sh", *SERVE, "--data", tmp_path, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=its, stderr=its, start_new_session=True) as process:
        try:
            os.close(its)
            eventually((tmp_path / "admin.url").exists)
            os.close(ours)
            url = (tmp_path / "admin.url").read_text().strip()
            with Wire(url) as wire:
                assert wire.hello(versions=[9])["t"] == "error"  # which is logged
            with connect(url) as broker:
                assert broker.status()["healthy"]
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_held_directory_or_port_is_refused(child, tmp_path):
    assert f"another brokerd (process {child.process.pid})" in refusal(child.data)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "--listen" in refusal(tmp_path / "other", "--listen", address)
    assert "--insecure" in refusal(tmp_path / "other", "--listen", "0.0.0.0:0")


@pytest.mark.parametrize("kind", ["newer", "foreign", "garbage", "empty"])
def test_a_newer_or_foreign_store_is_refused_and_untouched(start_daemon, tmp_path, kind):
    start_daemon().stop()
    path = tmp_path / "bad" / "broker.db"
    path.parent.mkdir()
    contents = {"newer": (tmp_path / "data" / "broker.db").read_bytes(), "garbage": b"x" * 5000}
    path.write_bytes(contents.get(kind, b""))
    if kind in ("newer", "foreign"):
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 999")
    before = path.read_bytes()
    assert ("Upgrade brokerd" if kind == "newer" else "not a brokerd store") in refusal(path.parent)
    assert path.read_bytes() == before


def test_a_migration_happens_whole_or_not_at_all(daemon, broker, monkeypatch):
    begin(broker, "kept")
    daemon.stop()
    step = "CREATE TABLE added (x);"
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step + "nonsense"])
        with pytest.raises(Exception, match="cannot be opened"):
            daemon.start()
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
    daemon.start()
    daemon.restart()
    assert texts(drain(broker)) == ["kept"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_failed_write_ends_the_process_and_is_never_called_committed(child):
    with connect(child.url, reconnect_timeout=0.2) as broker:
        broker.create_service("shop")
        begin(broker, "kept", target="shop")
        resource.prlimit(child.process.pid, resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        with pytest.raises((CommitUnknown, ConnectionLost)):
            begin(broker, bytes(2_000_000), target="shop")
        assert child.process.wait() != 0
        child.start()
        assert texts(drain(broker, "shop")) == ["kept"]


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path):
    config = tmp_path / "brokerd.toml"
    config.write_text('max_body = "1KiB"\nmax_state = 1\nmax_headers = 1\nlisten = "127.0.0.1:0"')
    variables = os.environ | {"BROKERD_MAX_STATE": "2", "BROKERD_MAX_HEADERS": "2"}
    url_file = tmp_path / "xdg" / "brokerd" / "admin.url"  # the default place
    with subprocess.Popen([*SERVE, "--config", config, "--max-headers", "3"], env=variables) as one:
        try:
            eventually(url_file.exists)
            with Wire(url_file.read_text().strip()) as wire:
                welcome = wire.hello()
        finally:
            one.terminate()
    assert [welcome[key] for key in ("max_body", "max_state", "max_headers")] == [1024, 2, 3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_settings_file_is_read_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "brokerd.toml"
    path.write_bytes('\r\n# é\r\nMax-Body = "2 MiB"\r\n\r\ndata = "here"'.encode(encoding))
    assert settings.read_file(path) == {"max_body": 2 << 20, "data": tmp_path / "here"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("\nmax_bdy = 1", "line 2: there is no setting 'max_bdy'. Did you mean 'max_body'"),
        ('max_body = "big"', "line 1: max_body: 'big' is not a size"),
        ('max_body = "9GiB"', "is not from 1 to 512MiB"),
        ("max_body = 1\nMAX_BODY = 2", "set twice"),
        ("max_body", "not valid TOML"),
    ],
)
def test_a_bad_settings_file_is_explained(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(text)
    assert complaint in refusal(tmp_path / "data", "--config", tmp_path / "bad.toml")
