"""Short ways to say what most tests do."""

import time
from concurrent.futures import Future
from threading import Thread

PATIENCE = 30


def begin(broker, *bodies, source="shop", target="billing", type="DEFAULT", **options):
    """Commit a new dialog with these messages, and return its handle."""
    with broker.transaction() as tx:
        dialog = tx.begin_dialog(source, target, **options)
        for body in bodies:
            tx.send(dialog, body, type=type)
    return dialog


def do(broker, verb, *arguments, **options):
    """One verb in a transaction of its own."""
    with broker.transaction() as tx:
        return getattr(tx, verb)(*arguments, **options)


def take(broker, queue="billing", **options):
    return do(broker, "receive", queue, **options)


def drain(broker, queue="billing"):
    messages = []
    while batch := take(broker, queue, groups=100):
        messages += batch
    return messages


def fail(broker, queue="billing", reason="it failed", **options):
    """Receive and roll back."""
    with broker.transaction() as tx:
        messages = tx.receive(queue, **options)
        tx.rollback(reason)
    return messages


def converse(broker, **options):
    """An open dialog with nothing unread: the initiator's handle and the target's."""
    initiator = begin(broker, "hello", **options)
    (message,) = take(broker, options.get("target", "billing"), timeout=PATIENCE)
    return initiator, message.dialog


def texts(messages):
    """System messages show as END, TIMER and ERROR with its code."""
    return [
        "END"
        if m.is_end
        else "TIMER"
        if m.is_timer
        else f"ERROR {m.error.code}"
        if m.is_error
        else m.text
        for m in messages
    ]


def column(broker, view, name, /, **where):
    return [row[name] for row in broker.view(view, **where)]


def state(broker, dialog):
    states = column(broker, "conversation_endpoints", "state", conversation_handle=dialog)
    return states[0] if states else None


def dead(broker):
    return [body.decode() for body in column(broker, "dead_letters", "message_body")]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return outcome


def in_thread(function, *arguments, **options):
    """A future of the call. Its thread does not keep a failed test run alive."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def await_readers(broker, queue, count):
    def readers():
        return next(q["readers"] for q in broker.status()["queues"] if q["name"] == queue)

    eventually(lambda: readers() == count)
