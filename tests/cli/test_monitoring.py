"""The queues' figures, `status`, `top`, and the log."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from brokerd.throwaway import ChildDaemon
from brokerd_client import connect
from support.helpers import PATIENCE, await_readers, begin, do, drain, fail, in_thread, take


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def figures(broker, *names):
    (queue,) = [queue for queue in broker.status()["queues"] if queue["name"] == "billing"]
    return [queue[name] for name in names]


def test_only_committed_receives_are_counted(daemon, broker):
    begin(broker, "a", "b", "c")
    do(broker, "post", "shop", "billing", "d")
    fail(broker)
    assert figures(broker, "depth", "enqueued", "received", "failing_groups") == [4, 4, 0, 1]
    with broker.transaction() as tx:
        tx.receive("billing")
        assert figures(broker, "readers", "busy_readers") == [0, 1]
    assert figures(broker, "depth", "received", "failing_groups", "busy_readers") == [1, 3, 0, 0]
    daemon.restart()
    assert figures(broker, "depth", "enqueued", "received") == [1, 0, 0]
    drain(broker)
    waiting = in_thread(take, broker, timeout=PATIENCE)
    await_readers(broker, "billing", 1)
    begin(broker, "e")
    waiting.result()


def test_the_oldest_message_is_found_behind_priorities_locks_and_pauses(daemon, broker):
    def hours():
        (age,) = figures(broker, "oldest_age")
        return age and age // 3600

    broker.alter_database("master", honor_priority=True)
    broker.create_service("vip")
    broker.create_priority("first", 9, remote_service="vip")
    assert hours() is None
    begin(broker, "old")
    daemon.advance(7200)
    begin(broker, "urgent", source="vip")
    daemon.advance(3600)
    assert hours() == 3
    take(broker)
    with broker.transaction() as tx:
        tx.receive("billing")
        assert hours() == 3
        tx.rollback()
    fail(broker)
    assert hours() == 3
    begin(broker, "new")
    daemon.advance(3600)
    take(broker)
    assert hours() == 1


def test_status_and_top_show_queues_links_and_locks(sites, command):
    url, broker = sites.shop_daemon.url, sites.shop
    do(broker, "post", "shop", "shop", "a", target_group="ada\x1b[2J")
    with broker.transaction() as tx:
        tx.receive("shop")
        status = command("--url", url, "status")
        top = command("--url", url, "top", "--interval", "0.1")
        (holder,) = broker.view("transactions")
    assert re.search(r"oldest +enqueued +received.*\nshop +1 +[\d.]+s +1 +0 +0 +1 +0 +yes", status)
    assert re.search(r"in/s +out/s.*\nshop +1 .*\n\nlink.*\noffice +up", top)
    assert re.search(rf"\n{holder['id']} +admin .* group ada\\x1b\[2J of shop\n", top)


def test_top_runs_in_a_terminal_until_q(daemon, broker):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "brokerd", "top", "--interval", "0.1"]
    environment = os.environ | {"BROKERD_URL": daemon.url, "COLUMNS": "100", "LINES": "24"}
    environment["TERM"] = "xterm"

    def read_until(pattern):
        seen = b""
        while not re.search(pattern, seen):
            seen += os.read(ours, 4096)

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as top:
        os.close(theirs)
        try:
            read_until(rb"billing +0 ")
            begin(broker, "a", "b")
            read_until(rb"billing +2 +[\d.]+s +[\d.]*[1-9]")
        finally:
            os.write(ours, b"q")
        read_until(rb"\x1b\[\?1049l")
    os.close(ours)
    assert top.returncode == 0


def test_the_log_can_be_json(tmp_path):
    child = ChildDaemon(tmp_path, "--log-format", "json")
    child.start()
    child.stop()
    entries = [json.loads(line) for line in child.log.read_text().splitlines()]
    assert {tuple(entry) for entry in entries} == {("time", "level", "logger", "message")}
    assert entries[-1]["message"] == "Stopped"


def test_no_text_can_forge_a_line_of_the_log():
    code = (
        "import logging; from brokerd import logs; logs.start('text')\n"
        "logging.error('%s', 'a\\nINFO forged\\x1b[2J', exc_info=ValueError('b\\nINFO forged'))"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    first, *rest = said.splitlines()
    assert first.endswith(r"ERROR a\nINFO forged\x1b[2J")
    assert rest == ["    ValueError: b", "    INFO forged"]
