"""What handlers, signals and forks can do to a worker or a client; middleware, hooks and `work`."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

import brokerd_client as client
from brokerd.server import tcp
from brokerd_client import Worker
from support.helpers import PATIENCE, column, dead, do, eventually, take, texts
from support.shops import postgres as postgres
from support.shops import where

PRELUDE = """
import asyncio, ctypes, multiprocessing, os, resource, signal, sys, threading, time
from brokerd_client import Worker, connect
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_queue("jobs", poison="dead_letter", max_attempts=2)
        broker.create_service("jobs")
        broker.create_service("done")
        yield broker


@pytest.fixture
def start(daemon, tmp_path):
    """Writes app.py, and runs Python with these arguments beside it."""
    started = []

    def start(code, *arguments):
        (tmp_path / "app.py").write_text(PRELUDE + textwrap.dedent(code))
        environment = os.environ | {"BROKERD_URL": daemon.url}
        started.append(
            subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, env=environment)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


WORK = ("-m", "brokerd", "work", "app:worker")


def post(broker, *bodies, to="jobs"):
    with broker.transaction() as tx:
        for body in bodies:
            tx.post("jobs", to, body)


def done(broker, count):
    return sorted(texts(eventually(lambda: len(m := broker.peek("done")) >= count and m)))


@pytest.mark.parametrize("kind", ["plain", "async", "mixed", "task"])
def test_any_exception_is_only_a_failure(broker, kind):
    broker.alter_queue("jobs", max_attempts=1)
    raised = [SystemExit, KeyboardInterrupt, StopIteration, GeneratorExit, asyncio.CancelledError]
    raised += [StopAsyncIteration, BaseException]
    worker = Worker("jobs", concurrency=2)

    def plain(tx, message):
        if message.text != "sound":
            raise raised[int(message.text)]

    async def awaiting(tx, message):
        plain(tx, message)

    async def in_task(tx, message):
        await asyncio.create_task(awaiting(tx, message))

    worker.on("DEFAULT")({"async": awaiting, "task": in_task}.get(kind, plain))
    if kind == "mixed":
        worker.on("other")(awaiting)
    post(broker, *map(str, range(len(raised))), "sound")
    worker.run(broker, until_idle=True)
    assert (sorted(dead(broker)), broker.peek("jobs")) == (list("0123456"), [])


def test_a_crash_blames_only_its_message_and_the_process_is_replaced(broker, start):
    post(broker, "bad", *"123")
    code = """
        worker, together = Worker("jobs", concurrency=4), threading.Barrier(4)

        @worker.on("DEFAULT")
        def handle(tx, message):
            if message.attempts == 1:
                together.wait()
            if message.text == "bad":
                time.sleep(0.1)
                os.kill(os.getpid(), signal.SIGSEGV)
            time.sleep(60 if message.attempts == 1 else 0.2)
            tx.post("jobs", "done", f"{message.text} at attempt {message.attempts}")
    """
    parent = start(code, *WORK, "--processes", "1")
    assert done(broker, 3) == [f"{n} at attempt 2" for n in "123"]
    assert eventually(lambda: dead(broker)) == ["bad"]
    parent.terminate()
    assert parent.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "hang",
    [
        "def hang(tx, message): threading.Event().wait()",
        "async def hang(tx, message): await asyncio.to_thread(threading.Event().wait)",
    ],
)
def test_hung_handlers_stop_neither_the_work_nor_the_exit(broker, start, hang):
    broker.alter_queue("jobs", max_attempts=1)
    with broker.transaction() as tx:
        for _ in range(5):
            tx.post("jobs", "jobs", type="hang")
    post(broker, "sound")
    code = f"""
        worker = Worker("jobs", concurrency=1, timeout=0.3)
        @worker.on("hang")
        {hang}
        @worker.on("DEFAULT")
        async def handle(tx, message): await tx.post("jobs", "done", message.text)
    """
    process = start(code, *WORK)
    assert done(broker, 1) == ["sound"]
    process.terminate()
    assert process.wait(PATIENCE) == 0


@pytest.mark.settings(client_timeout="0.4s")
@pytest.mark.parametrize("machine_answers", [True, False])
def test_a_handler_may_keep_the_interpreter_while_its_machine_answers(
    broker, start, monkeypatch, machine_answers
):
    if not machine_answers:
        monkeypatch.setattr(tcp, "seconds_since_acknowledgement", lambda transport: 99)
    code = """
        worker = Worker("jobs", concurrency=1)

        @worker.on("DEFAULT")
        def handle(tx, message):
            if message.attempts == 1:
                ctypes.PyDLL(None).sleep(2)
            tx.post("jobs", "done", str(message.attempts))
    """
    post(broker, "x")
    start(code, *WORK)
    assert done(broker, 1) == ["1" if machine_answers else "2"]


@pytest.mark.settings(client_timeout="0.4s")
def test_a_frozen_worker_loses_its_message_at_its_timeout(broker, start):
    code = """
        worker = Worker("jobs", concurrency=1, timeout=1)
        worker.on("DEFAULT")(lambda tx, message: signal.raise_signal(signal.SIGSTOP))
    """
    post(broker, "x")
    start(code, *WORK)
    failures = eventually(lambda: column(broker, "failing_messages", "last_failure"))
    assert failures == ["The client went silent. Its worker may have crashed."]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handlers_children_leave_the_worker_alone(broker, start, is_async):
    code = f"""
        worker = Worker("jobs", concurrency=1)

        @worker.on("DEFAULT")
        {"async " * is_async}def handle(tx, message):
            if message.text == "pool":
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    pool.apply_async(time.sleep, (600,)).wait(0.2)
                status = "stopped"
            elif child := os.fork():
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            elif message.text == "exit":
                sys.exit(3)
            else:
                return
            {"await " * is_async}tx.post("jobs", "done", f"{{message.text}} {{status}}")
    """
    post(broker, "pool", "exit", "return")
    assert start(code, *WORK, "--until-idle").wait(PATIENCE) == 0
    assert done(broker, 3) == ["exit 3", "pool stopped", "return 0"]


@pytest.mark.parametrize("leaving", ["sys.exit()", "pass"])
def test_a_forked_child_leaves_its_parents_transaction_alone(broker, start, leaving):
    code = f"""
        with connect() as broker, broker.transaction() as tx:
            tx.receive("jobs")
            tx.post("jobs", "done", "parent")
            if child := os.fork():
                os.waitpid(child, 0)
            else:
                with broker.transaction() as own:
                    own.post("jobs", "done", "child")
                {leaving}
    """
    post(broker, "x")
    assert start(code, "app.py").wait(PATIENCE) == 0
    assert (done(broker, 2), broker.peek("jobs")) == (["child", "parent"], [])


def test_signal_handlers_neither_deadlock_nor_lose_their_exceptions(broker, start):
    code = """
        import random
        random.seed(1)

        def interrupt(*_):
            if round % 2:
                broker.close()
            raise TimeoutError("the alarm")

        signal.signal(signal.SIGALRM, interrupt)
        for round in range(600):
            broker = connect()
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.00001, 0.001))
                while True:
                    with broker.transaction() as tx:
                        tx.receive("jobs", timeout=random.choice([0, 0, 0, 100]))
            except TimeoutError as error:
                assert str(error) == "the alarm"
    """
    assert start(code, "app.py").wait(PATIENCE) == 0


@pytest.mark.parametrize("kinds", ["ppp", "aaa", "pap", "apa", "ppa", "app"])
def test_middleware_and_hooks_run_in_order_around_any_handler(broker, kinds):
    worker, seen = Worker("jobs"), []

    def make(name, kind):
        def plain(tx, message, call_next):
            seen.append(name)
            try:
                call_next(tx, message)
            except KeyError:
                seen.append(f"{name} caught")
                tx.post("jobs", "done", name)

        async def awaiting(tx, message, call_next):
            seen.append(name)
            try:
                await call_next()
            except KeyError:
                seen.append(f"{name} caught")
                await tx.post("jobs", "done", name)

        return plain if kind == "p" else awaiting

    async def fail(tx, message):
        raise KeyError

    async def stop():
        seen.append("stop")

    worker.middleware(make("outer", kinds[0]))
    worker.middleware(make("inner", kinds[1]))
    worker.otherwise(fail if kinds[2] == "a" else lambda tx, message: {}[0])
    worker.on_start(lambda: seen.append("start"))
    worker.on_stop(stop)
    post(broker, "x")
    worker.run(broker, until_idle=True, raise_errors=True)
    assert (seen, done(broker, 1)) == (
        ["start", "outer", "inner", "inner caught", "stop"],
        ["inner"],
    )


def test_raise_errors_raises_a_failure_but_not_a_rejection(broker):
    worker = Worker("jobs", concurrency=1, timeout=0.2)

    @worker.on("DEFAULT")
    def handle(tx, message):
        if message.text == "hang":
            threading.Event().wait(1)
        raise client.Reject("no") if message.text == "reject" else ZeroDivisionError

    post(broker, "reject")
    worker.run(broker, until_idle=True, raise_errors=True)
    for text, error in ("fail", ZeroDivisionError), ("hang", TimeoutError):
        post(broker, text)
        with pytest.raises(error):
            worker.run(broker, until_idle=True, raise_errors=True)
        assert texts(take(broker, "jobs", timeout=PATIENCE)) == [text]


def test_work_runs_several_workers_until_all_are_idle(broker, start):
    broker.create_service("next")
    code = """
        worker, second = Worker("jobs"), Worker("next")

        @worker.on("DEFAULT")
        def handle(tx, message):
            time.sleep(1)
            tx.post("jobs", "next")

        @second.on("DEFAULT")
        async def go_on(tx, message):
            await tx.post("next", "done", str(second.concurrency))
    """
    post(broker, "x")
    process = start(code, *WORK, "app:second", "--until-idle", "--concurrency", "3")
    assert (process.wait(PATIENCE), texts(broker.peek("done"))) == (0, ["3"])
    assert start(code, *WORK, "app:absent", "--processes", "2").wait(PATIENCE) == 1


def test_reload_outlasts_a_broken_file_and_its_processes_end_with_it(broker, start, tmp_path):
    code = """
        worker = Worker("jobs")
        worker.on_start(lambda: open("one", "w").close())
        worker.on_stop(lambda: os.remove("one"))
        worker.on("DEFAULT")(lambda tx, message: tx.post("jobs", "done", "one"))
    """
    parent, file = start(code, *WORK, "--reload"), tmp_path / "app.py"
    eventually((tmp_path / "one").exists)
    text = file.read_text()
    file.write_text("def (")
    eventually(lambda: not (tmp_path / "one").exists())
    file.write_text(text.replace('"one"', '"two"'))
    do(broker, "post", "jobs", "jobs")
    assert done(broker, 1) == ["two"]
    parent.send_signal(signal.SIGKILL)
    eventually(lambda: not (tmp_path / "two").exists())


@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize(("age", "attempts"), [(0, "1"), (None, "2")])
def test_a_django_worker_renews_a_dropped_connection(broker, start, postgres, kind, age, attempts):
    server = {key.upper(): value for key, value in where(postgres.dsn).items()}
    database = server | {"ENGINE": "django.db.backends.postgresql", "NAME": server["DBNAME"]}
    code = f"""
        import django.conf, django.db, psycopg
        from asgiref.sync import sync_to_async
        django.conf.settings.configure(DATABASES={{"default": {database | {"CONN_MAX_AGE": age}}}})
        worker = Worker("jobs", concurrency=1)

        def query_and_be_dropped():
            backend = django.db.connection.cursor().execute("SELECT pg_backend_pid()").fetchone()
            with psycopg.connect({postgres.dsn!r}) as other:
                other.execute("SELECT pg_terminate_backend(%s, 10000)", backend)

        def plain(tx, message):
            query_and_be_dropped()
            tx.post("jobs", "done", str(message.attempts))

        async def awaiting(tx, message):
            await sync_to_async(query_and_be_dropped)()
            await tx.post("jobs", "done", str(message.attempts))

        worker.on("DEFAULT")({"plain" if kind == "plain" else "awaiting"})
    """
    post(broker, "a", "b")
    assert start(code, *WORK, "--until-idle").wait(PATIENCE) == 0
    assert texts(broker.peek("done")) == ["1", attempts]


def test_a_call_that_stops_every_handler_times_none_of_them_out(broker, start):
    code = """
        worker, together = Worker("jobs", concurrency=3, timeout=1), threading.Barrier(3)

        @worker.on("DEFAULT")
        def handle(tx, message):
            together.wait()
            if message.text == "a":
                ctypes.PyDLL(None).sleep(2)
            time.sleep(0.1)
            tx.post("jobs", "done", f"{message.text}{message.attempts}")
    """
    post(broker, *"abc")
    start(code, *WORK)
    assert done(broker, 3) == ["a1", "b1", "c1"]


def test_a_busy_worker_beside_it_and_a_failed_start_do_not_hold_up_a_crashed_message(broker, start):
    broker.create_service("busy")
    code = """
        worker, busy = Worker("jobs"), Worker("busy", concurrency=4)

        @worker.on_start
        def fail_once():
            if os.path.exists("crashed"):
                os.remove("crashed")
                raise ConnectionError
            time.sleep(0.3)

        @worker.on("DEFAULT")
        def handle(tx, message):
            if message.attempts == 1:
                open("crashed", "w").close()
                os._exit(1)
            tx.post("jobs", "done", message.text)

        @busy.on("DEFAULT")
        def again(tx, message):
            time.sleep(0.05 * (1 + message.id % 3))
            tx.post("busy", "busy")
    """
    post(broker, *"wxyz", to="busy")
    post(broker, "a")
    start(code, *WORK, "app:busy", "--processes", "1")
    assert done(broker, 1) == ["a"]


def test_a_forgotten_await_in_middleware_fails_the_message(broker):
    worker = Worker("jobs")
    worker.otherwise(print)

    @worker.middleware
    async def forgetful(tx, message, call_next):
        call_next()

    post(broker, "x")
    with pytest.raises(client.InvalidArgument, match="must await call_next"):
        worker.run(broker, until_idle=True, raise_errors=True)
