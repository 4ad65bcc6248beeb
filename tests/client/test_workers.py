"""Workers, with plain and async handlers, and the daemon starting them."""

import asyncio
import os
import subprocess
import sys
import textwrap
import threading
import time
from collections import defaultdict
from pathlib import Path

import pytest

import brokerd_client as client
from brokerd.throwaway import ChildDaemon
from brokerd_client import Worker
from reference import ROOT
from support.helpers import (
    PATIENCE,
    begin,
    column,
    dead,
    do,
    drain,
    eventually,
    in_thread,
    take,
    texts,
)


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture(params=["threads", "tasks", "mixed"])
def make_worker(request):
    """Its handlers are written plainly; for "tasks" they run on the loop, with deferred calls."""

    def make(handlers, **options):
        worker = Worker("billing", **options)
        for kind, handler in handlers.items():

            async def on_loop(tx, message, handler=handler):
                await asyncio.sleep(0)
                if calling := handler(tx, message):
                    await calling

            worker.on(kind)(on_loop if request.param == "tasks" else handler)
        if request.param == "mixed":
            worker.on("unused")(on_loop)
        return worker

    return make


@pytest.mark.parametrize("batch", [1, 7])
def test_each_group_is_handled_once_and_in_order(broker, make_worker, batch):
    for group in "abc":
        begin(broker, *(f"{group}{n}" for n in range(10)))
    make_worker({"DEFAULT": lambda tx, m: tx.reply(m, m.body)}, batch=batch).run(broker, True)
    replies = defaultdict(list)
    for text in texts(drain(broker, "shop")):
        replies[text[0]].append(int(text[1]))
    assert replies == {group: list(range(10)) for group in "abc"}


def test_groups_run_in_parallel(broker):
    worker, meeting = Worker("billing", concurrency=3), threading.Barrier(3, timeout=PATIENCE)
    worker.on("DEFAULT")(lambda tx, message: meeting.wait())
    for _ in range(3):
        begin(broker, "x")
    worker.run(broker, until_idle=True)
    assert broker.peek("billing") == []


def test_a_failure_keeps_its_traceback_and_stops_only_its_group(broker, make_worker):
    broker.alter_queue("billing", poison="dead_letter", max_attempts=2)
    begin(broker, "0")
    begin(broker, "1")
    begin(broker, "2", type="unknown")
    make_worker({"DEFAULT": lambda tx, m: tx.reply(m, str(1 // int(m.text)))}).run(broker, True)
    failures = dict(zip(dead(broker), column(broker, "dead_letters", "last_failure"), strict=True))
    assert "Traceback" in failures["0"] and "ZeroDivisionError" in failures["0"]
    assert "no handler for message type 'unknown'" in failures["2"]
    assert "1" in texts(drain(broker, "shop"))


def test_it_ends_its_side_and_keeps_an_error_that_no_one_takes(broker, make_worker):
    do(broker, "end", begin(broker, "plain"))
    do(broker, "end", begin(broker, "failed"), error=9, description="gave up")
    make_worker({"DEFAULT": lambda tx, m: None}).run(broker, until_idle=True)
    assert broker.view("conversation_endpoints") == []
    assert column(broker, "dead_letters", "reason") == [
        "No handler took the dialog's Error 9: gave up"
    ]


def test_an_end_in_the_middle_of_a_batch_loses_nothing(broker, make_worker):
    do(broker, "end", begin(broker, "first", "second"))
    make_worker({"DEFAULT": lambda tx, m: tx.end(m.dialog)}, batch=9).run(broker, True)
    assert dead(broker) == ["second"] and broker.view("conversation_endpoints") == []


def test_a_trace_is_carried_over(broker, make_worker):
    do(broker, "post", "shop", "billing", headers={"traceparent": "00-1", "other": 1})
    post = lambda tx, m: tx.post("billing", "shop", headers={"own": 2})  # noqa: E731
    make_worker({"DEFAULT": post}).run(broker, until_idle=True)
    assert take(broker, "shop")[0].headers == {"traceparent": "00-1", "own": 2}


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hung_handler_loses_its_transaction(broker, is_async):
    worker, release = Worker("billing", concurrency=1, timeout=0.3), threading.Event()

    def plain(tx, message):
        if message.attempts == 1:
            release.wait(PATIENCE)
        tx.reply(message, message.last_failure or "late")

    async def awaiting(tx, message):
        await asyncio.sleep(PATIENCE if message.attempts == 1 else 0)
        await tx.reply(message, message.last_failure)

    worker.on("DEFAULT")(awaiting if is_async else plain)
    begin(broker, "x")
    worker.run(broker, until_idle=True)
    release.set()
    assert texts(take(broker, "shop")) == ["The handler was still running after 0.3 s."]
    assert take(broker, "shop", timeout=0.2) == []


def test_a_restart_is_ridden_out(broker, daemon, make_worker):
    worker = make_worker({"DEFAULT": lambda tx, m: tx.reply(m, m.body)}, concurrency=2)
    working = in_thread(worker.run, broker)
    for body in "ab":
        begin(broker, body)
        assert texts(take(broker, "shop", timeout=PATIENCE)) == [body]
        daemon.stop()
        time.sleep(0.1)
        daemon.start()
    worker.stop()
    working.result(PATIENCE)


def test_a_missing_queue_is_an_error_at_the_start(broker):
    worker = Worker("biling")
    worker.on("DEFAULT")(print)
    with pytest.raises(client.UnknownObject, match="Did you mean 'billing'"):
        worker.run(broker)


READER = """
    import os, time
    from brokerd_client import Worker
    worker = Worker("billing", concurrency=1)

    @worker.on("DEFAULT")
    def echo(tx, message):
        print("working for", os.environ["BROKERD_URL"], flush=True)
        while os.path.exists(message.text):
            time.sleep(0.01)
        tx.reply(message, f"{os.getpid()} {os.environ['BROKERD_URL']}")
"""
WORK = [sys.executable, "-m", "brokerd", "work", "reader:worker"]


@pytest.fixture
def gate(tmp_path):
    """Handlers wait while this file exists."""
    (tmp_path / "reader.py").write_text(textwrap.dedent(READER))
    (tmp_path / "gate").touch()
    return tmp_path / "gate"


def test_sigterm_lets_a_running_handler_commit(broker, daemon, gate):
    begin(broker, str(gate))
    environment = os.environ | {"BROKERD_URL": daemon.url}
    with subprocess.Popen(WORK, cwd=gate.parent, env=environment, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        worker.terminate()
        gate.unlink()
    assert worker.returncode == 0 and len(take(broker, "shop")) == 1


@pytest.fixture
def activating(tmp_path, gate):
    (config := tmp_path / "brokerd.toml").write_text(f"""
        [programs.reader]
        command = {WORK}
        idle_time = "0.3s"
        [programs.crasher]
        command = ["sh", "-c", "echo no luck; exit 3"]
        [programs.sleeper]
        command = ["sleep", "60"]
        start_time = "0.2s"
    """)
    daemon = ChildDaemon(tmp_path, "--config", str(config))
    daemon.start()
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield daemon, broker
    daemon.kill()


def readers(broker):
    return column(broker, "dm_broker_activated_tasks", "spid")


def holders(broker):
    return len(broker.view("transactions"))


def test_readers_start_up_to_the_maximum_and_exit_when_idle(activating, gate):
    daemon, broker = activating
    broker.alter_queue("billing", activation="reader", max_readers=2)
    assert column(broker, "dm_broker_queue_monitors", "state") == ["INACTIVE"]
    begin(broker, *[str(gate)] * 5)
    eventually(lambda: holders(broker) == 1)
    time.sleep(0.3)
    assert len(readers(broker)) == 1  # one group is work for one
    for _ in range(3):
        begin(broker, str(gate))
    eventually(lambda: holders(broker) == 2)
    broker.alter_queue("billing", max_readers=2, retention=False)
    time.sleep(0.3)
    assert len(readers(broker)) == 2
    gate.unlink()
    eventually(lambda: len(broker.peek("shop")) == 8 and not readers(broker))
    url = take(broker, "shop")[0].text.split()[1]
    assert client.address.parse(url).secret not in daemon.log.read_text() + daemon.url
    assert "working for brokerd://reader" in daemon.log.read_text()
    with pytest.raises(client.LoginFailed):
        client.connect(url)


def test_a_readers_token_is_good_for_its_queue_only_and_it_dies_with_the_daemon(activating, gate):
    daemon, broker = activating
    broker.alter_queue("billing", activation="reader")
    begin(broker, "nothing to wait for", str(gate))
    pid, url = take(broker, "shop", timeout=PATIENCE)[0].text.split()
    with client.connect(url) as reader:
        for forbidden in (lambda: take(reader, "shop"), reader.status):
            with pytest.raises(client.PermissionDenied):
                forbidden()
    daemon.kill()
    gate.unlink()
    stat = Path(f"/proc/{pid}/stat")
    eventually(lambda: not stat.exists() or ") Z" in stat.read_text())


@pytest.mark.parametrize(
    ("program", "words"), [("crasher", "status 3, saying: no luck"), ("sleeper", "did not receive")]
)
def test_a_bad_reader_is_restarted_and_status_says_why(activating, program, words):
    _, broker = activating
    broker.alter_queue("billing", activation=program)
    begin(broker, "waits")
    eventually(lambda: column(broker, "dm_broker_queue_monitors", "failures")[0] >= 2)
    assert words in " ".join(broker.status()["warnings"])
    assert "failing reader" in [finding["kind"] for finding in broker.diagnose()]


def test_no_command_can_be_given_over_the_wire(broker):
    with pytest.raises(client.UnknownObject, match="configuration file has no program"):
        broker.alter_queue("billing", activation="touch owned")


def test_an_activation_notification_comes_once_until_someone_receives(broker, daemon):
    broker.create_service("watcher", contracts=[client.NOTIFICATION_CONTRACT])
    broker.create_event_notification("wake", "billing", "watcher", event="QUEUE_ACTIVATION")
    begin(broker, "1")
    begin(broker, "2")
    assert "QUEUE_ACTIVATION" in take(broker, "watcher", timeout=PATIENCE)[0].text
    assert take(broker, "watcher", timeout=0.2) == []
    assert column(broker, "dm_broker_queue_monitors", "state") == ["NOTIFIED"]
    take(broker)
    assert len(take(broker, "watcher", timeout=PATIENCE)) == 1


def test_the_shop_examples_own_tests_pass():
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "examples/shop"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0


def test_a_handler_cannot_commit_away_the_rest_of_its_batch(broker, make_worker):
    begin(broker, *"abc")
    seen = []
    make_worker({"DEFAULT": lambda tx, m: seen.append(m.text) or tx.commit()}, batch=3).run(
        broker, True
    )
    assert seen == list("aabbc") and broker.peek("billing") == []


def test_a_cancellation_from_inside_a_handler_is_a_failure_like_any_other(broker):
    worker = Worker("billing", concurrency=1)

    @worker.on("DEFAULT")
    async def handle(tx, message):
        if message.attempts == 1:
            raise asyncio.CancelledError
        await tx.reply(message, message.last_failure)

    begin(broker, "x")
    worker.run(broker, until_idle=True)
    assert "was cancelled" in take(broker, "shop")[0].text


def test_a_queue_that_failures_disable_is_idle(broker, make_worker):
    broker.alter_queue("billing", poison="disable")
    begin(broker, "x")
    make_worker({"DEFAULT": lambda tx, m: 1 / 0}).run(broker, until_idle=True)
    assert column(broker, "service_queues", "is_receive_enabled", name="billing") == [False]


def test_a_stop_of_the_daemon_blames_no_message_of_its_readers(activating, gate):
    daemon, broker = activating
    broker.alter_queue("billing", activation="reader")
    begin(broker, str(gate))
    eventually(lambda: broker.status()["queues"][1]["busy_readers"])
    broker.alter_queue("billing", activation=None)
    daemon.process.terminate()
    daemon.process.wait()
    daemon.start()
    assert [message.attempts for message in broker.peek("billing")] == [1]
