"""The loop's stalls are measured, and a long one is logged with its cause."""

import signal
import sys
import time
from contextlib import ExitStack

import pytest

import brokerd_client as client
from brokerd.admin import views
from brokerd.runtime import stalls
from brokerd.runtime.executor import Caller
from brokerd_protocol import framing
from support.helpers import do, eventually
from support.web import scrape


def test_the_longest_stall_is_kept_for_a_minute_and_lines_are_rationed(caplog):
    now = [0.0]
    watch = stalls.Stalls(lambda: None, lambda: now[0])
    longest = []
    for now[0], length in [(1, 2.0), (5, 0.5), (6, 0.1), (30, 0.3), (62, 0), (70, 0), (91, 0)]:
        watch.note(length, length, ["this", "that", "that"])
        longest.append(watch.longest)
    assert longest == [2, 2, 2, 2, 0.5, 0.3, 0]
    assert caplog.messages == [
        "Clients waited 2.00 s (2.00 s of CPU) for that.",
        "Clients waited 0.30 s (0.30 s of CPU) for that. 1 more since the last such line.",
    ]


@pytest.mark.parametrize(
    ("owner", "name", "act", "said"),
    [
        (
            Caller,
            "run",
            lambda b: do(b, "post", "shop", "shop", "secret"),
            "operation post of user",
        ),
        (views, "did_you_mean", lambda b: b.view("a\nb"), r"the view 'a\nb' of user 'admin' at"),
        (framing, "decode_from_client", lambda b: b.status(), "work of 127.0.0.1:"),
        (Caller, "run", lambda b: do(b, "tsql", "\nCREATE QUEUE secret"), "on line 2 of user"),
    ],
    ids=["operation", "view", "decoding", "T-SQL"],
)
def test_a_stack_names_its_work_and_client(broker, monkeypatch, owner, name, act, said):
    seen, original = [], getattr(owner, name)

    def sampled(*arguments):
        seen.append(stalls.describe(sys._getframe(), None))
        return original(*arguments)

    monkeypatch.setattr(owner, name, sampled)
    try:
        act(broker)
    except client.UnknownObject:
        assert name == "did_you_mean"
    assert any(said in line for line in seen), seen
    assert not any("secret" in line for line in seen)


@pytest.mark.settings(http="127.0.0.1:0")
def test_a_stall_is_sampled_logged_and_exported(daemon, caplog):
    runtime, stack = daemon.runtime, ExitStack()

    def stall():
        stack.enter_context(runtime.stalls.watching())
        time.sleep(0.35)
        eventually(lambda: runtime.stalls._samples)

    runtime.loop.call_soon_threadsafe(runtime.step, stall)
    try:
        eventually(lambda: "for work in brokerd." in caplog.text)
        assert scrape(daemon)["brokerd_longest_stall_seconds",] >= 0.25
    finally:
        runtime.loop.call_soon_threadsafe(stack.close)


def test_a_long_step_names_its_operation_without_a_stack(daemon, broker, monkeypatch):
    """Compiled code has no frames, and does not let the sampling thread run."""
    monkeypatch.setattr("brokerd.runtime.runtime._LONG_STEP_MS", -1)
    do(broker, "next_group", "shop")
    samples = daemon.runtime.stalls._samples
    assert any(one.startswith("the operation next_group of user 'admin' at") for one in samples)


def test_serve_watches_its_loop(child):
    def stall():
        child.process.send_signal(signal.SIGSTOP)
        time.sleep(0.4)
        child.process.send_signal(signal.SIGCONT)
        time.sleep(0.1)
        return "Clients waited" in child.log.read_text()

    eventually(stall)
