"""The command line."""

import json
import subprocess
import sys

import pytest

from brokerd.bench import SCALE_WORKLOADS, SPEED_WORKLOADS, CheckFailed
from brokerd.bench.traffic import Tally, body
from brokerd_client import NOTIFICATION_CONTRACT, Message, connect
from support.helpers import fail, in_thread

BROKERD = [sys.executable, "-m", "brokerd"]


@pytest.fixture
def run(daemon, command, monkeypatch):
    monkeypatch.setenv("BROKERD_DATA", str(daemon.settings.data))
    command("service", "create", "shop")
    command("service", "create", "billing")
    return lambda line, *more, **options: command(*line.split(), *more, **options)


def bodies(rows):
    return [row["body"] for row in rows]


def test_a_conversation(run):
    dialog = run("send shop billing order --type order --header trace=1").strip()
    run(f"send --dialog {dialog} second")
    heading, first, _ = run("peek billing").splitlines()
    assert heading.split()[-3:] == ["type", "headers", "body"] and "trace=1" in first
    assert bodies(run("receive billing --reply paid --end --json")) == ["order", "second"]
    assert "EndDialog" in run("receive shop --end")
    assert run("view conversation_endpoints --json") == []


def test_every_object_is_created_altered_listed_and_dropped(run):
    lives = [
        ("database", "d", "", "--disable", "no"),
        ("message-type", "t", "--validation JSON", "--validation empty", "empty"),
        ("contract", "c", "t=any", None, "t=any"),
        ("queue", "q", "--poison off", "--max-messages 777", "777"),
        ("service", "s", f"--queue q --contract {NOTIFICATION_CONTRACT}", "--idle-limit 2m", "120"),
        ("priority", "p", "9 --contract c", "--remote-service far", "far"),
        ("topic", "o", "", None, "o"),
        ("event-notification", "n", "shop s", None, "BROKER_QUEUE_DISABLED"),
    ]
    for noun, name, creation, change, shown in lives:
        run(f"{noun} create {name} {creation}")
        if change:
            run(f"{noun} alter {name} {change}")
        assert shown in run(f"{noun} list").splitlines()[-1]
    for noun, name, *_ in reversed(lives):
        run(f"{noun} drop {name}")
        assert name not in [row["name"] for row in run(f"{noun} list --json")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_file_is_read_however_it_was_saved(run, tmp_path, encoding):
    xsd = '<?xml version="1.0"?>\r\n<schema xmlns="http://www.w3.org/2001/XMLSchema">\r\n'
    (tmp_path / "x.xsd").write_bytes((xsd + '<element name="é"/></schema>\r\n').encode(encoding))
    run("message-type create t --validation valid_xml --schema", tmp_path / "x.xsd")
    run("post shop billing <é/> --type t")
    run("post shop billing <e/> --type t")
    assert bodies(run("receive billing --groups 9 --json")) == ["<é/>"]


def test_groups_timers_topics_and_state(daemon, run):
    dialog = run("send shop billing x --json")["dialog"]
    run(f"move {dialog} order")
    run('state set order {"step":2} --service shop')
    run(f"timer {dialog} 1m")
    daemon.advance(61)
    assert run(f"state get {run('next-group shop')} --json") == {"step": 2}
    assert run("receive shop --group order --json")[0]["is_timer"]
    run("topic create news")
    run("topic subscribe news shop")
    run("publish billing news extra")
    assert bodies(run("receive shop --json")) == ["extra"]
    run(f"end {dialog} --error 5 --description sorry")
    assert "5: sorry" in run("receive billing")


def test_a_request_prints_its_reply(daemon, run):
    def answer():
        with connect(daemon.url) as broker, broker.transaction() as tx:
            tx.reply(tx.receive("billing", timeout=30)[0], "pong")

    in_thread(answer)
    assert bodies(run("request shop billing ping --json")) == ["pong"]


def test_an_operator_sees_and_mends_failures(daemon, run):
    run("post shop billing bad")
    run("post shop billing stale --lifetime 1")
    with connect(daemon.url) as broker:
        fail(broker, reason="division by zero")
    daemon.advance(2)
    assert "division by zero" in run("view failing_messages")
    assert "1 dead letter to" in run("status")
    run(f"discard {run('view failing_messages --json')[0]['id']}")
    run(f"retry {run('view dead_letters --where message_type_name=DEFAULT --json')[0]['id']}")
    assert run("purge --queue billing --dry-run") == "Would purge 1 dialog with 1 message.\n"
    assert bodies(run("peek billing --json")) == ["stale"]
    run("purge --service billing")
    assert run("peek billing --json") == []


def test_users_text_is_never_terminal_codes_and_bytes_survive(run, tmp_path):
    run("post shop billing", "\x1b[2Jline\nbreak [/x]")
    assert run("receive billing").splitlines()[1].endswith(r"\x1b[2Jline\nbreak [/x]")
    (tmp_path / "blob").write_bytes(b"\xff\x00\xfe")
    run("post shop billing --file", tmp_path / "blob")
    assert run("receive billing --json")[0]["body_base64"] == "/wD+"


def test_errors_are_one_line_with_the_cure(daemon, run):
    assert "Did you mean 'billing'? (error 208)" in run("receive biling", status=1)
    assert "See `brokerd send --help`" in run("send shop", status=2)
    assert "such as 30, 90s" in run("receive shop --timeout soon", status=2)
    daemon.stop()
    assert "Is `brokerd serve` running?" in run("status", status=1)


@pytest.mark.settings(disk_reserve="900000GiB")
def test_status_fails_when_the_daemon_is_unhealthy(run):
    assert "UNHEALTHY" in run("status", status=1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_receive_that_cannot_print_takes_nothing(run):
    run("post shop billing kept")
    with open("/dev/full", "w") as full:
        assert subprocess.run([*BROKERD, "receive", "billing"], stdout=full).returncode == 1
    assert bodies(run("receive billing --json")) == ["kept"]


def test_the_demo():
    assert "billed exactly once" in subprocess.check_output([*BROKERD, "demo"], text=True)


@pytest.mark.tools
def test_every_benchmark_runs():
    brief = ["--seconds", "0.1", "--runs", "1", "--size", "0.002", "--json"]
    results = json.loads(
        subprocess.check_output([*BROKERD, "bench", *SPEED_WORKLOADS, "scale", *brief])
    )
    assert set(results) == {"floor", *SPEED_WORKLOADS, *SCALE_WORKLOADS}
    assert all(results[name]["messages"] > 0 for name in SPEED_WORKLOADS)


@pytest.mark.parametrize("positions", [[0, 0], [0, 2], [1, 0]])
def test_the_benchmarks_check_notices_a_wrong_stream(positions):
    with pytest.raises(CheckFailed):
        Tally().check([Message({}, 0, body(0, position)) for position in positions])
