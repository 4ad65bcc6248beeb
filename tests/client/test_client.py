"""The client on a bad network, in threads and tasks, and with bad arguments."""

import asyncio
import inspect
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

import brokerd_client as client
from brokerd_client.address import parse
from support.helpers import await_readers, begin, do, drain, eventually, in_thread, take, texts
from support.proxy import DOWN, UP, Proxy


@pytest.fixture
def proxy(daemon):
    with Proxy(port := parse(daemon.url).port) as proxy:
        proxy.url = daemon.url.replace(f":{port}/", f":{proxy.port}/")
        yield proxy


def interrupt(proxy, direction, call, *arguments, **options):
    """Start a call, and wait until the network has eaten its request or its answer."""
    proxy.swallow(direction)
    future = in_thread(call, *arguments, **options)
    eventually(lambda: proxy.swallowed[direction])
    return future


@pytest.fixture
def replying(proxy, broker, open_broker):
    """A transaction that has only to commit, on the far side of the proxy."""
    begin(broker, "order")
    tx = open_broker(proxy.url, reconnect_timeout=1).transaction()
    tx.reply(tx.receive("billing")[0], "paid")
    return tx


def test_a_commit_whose_answer_was_lost_returns(proxy, broker, replying):
    committing = interrupt(proxy, DOWN, replying.commit)
    proxy.cut()
    committing.result()
    assert (drain(broker), texts(drain(broker, "shop"))) == ([], ["paid"])


def test_a_commit_that_never_arrived_is_known_to_have_rolled_back(proxy, broker, replying):
    committing = interrupt(proxy, UP, replying.commit)
    proxy.cut()
    assert isinstance(committing.exception(), client.ConnectionLost)
    assert (texts(drain(broker)), drain(broker, "shop")) == (["order"], [])


def test_a_commit_is_unknown_if_the_daemon_stays_away(proxy, replying):
    committing = interrupt(proxy, DOWN, replying.commit)
    proxy.refusing = True
    proxy.cut()
    assert isinstance(committing.exception(), client.CommitUnknown)


def test_a_restored_store_does_not_claim_a_rollback(daemon, proxy, broker, open_broker, tmp_path):
    remote = open_broker(proxy.url)
    daemon.stop()
    shutil.copytree(daemon.settings.data, tmp_path / "copy")
    daemon.start()
    remote.status()
    committing = interrupt(proxy, DOWN, do, remote, "post", "shop", "billing")
    proxy.refusing = True
    daemon.stop()
    shutil.copytree(tmp_path / "copy", daemon.settings.data, dirs_exist_ok=True)
    daemon.start()
    proxy.refusing = False
    proxy.cut()
    assert isinstance(committing.exception(), client.CommitUnknown)


@pytest.mark.parametrize("direction", [UP, DOWN])
def test_a_transaction_that_saw_nothing_commits_once_through_a_break(
    proxy, broker, open_broker, direction
):
    posting = interrupt(
        proxy, direction, do, open_broker(proxy.url), "post", "shop", "billing", "x"
    )
    proxy.cut()
    posting.result()
    assert texts(drain(broker)) == ["x"]


def test_commit_and_receive_goes_on_waiting_after_a_break(proxy, broker, replying):
    waiting = interrupt(proxy, DOWN, replying.commit_and_receive, "billing", timeout=30)
    proxy.cut()
    begin(broker, "next")
    assert texts(waiting.result()) == ["next"]
    assert texts(drain(broker, "shop")) == ["paid"]


@pytest.mark.settings(client_timeout=0.4)
def test_a_black_hole_is_noticed(proxy, broker, open_broker):
    remote = open_broker(proxy.url)
    proxy.swallow(UP, DOWN)
    do(remote, "post", "shop", "billing", "x")
    assert texts(drain(broker)) == ["x"]


def test_begin_send_and_commit_is_one_round_trip(proxy, broker, open_broker):
    sending = interrupt(proxy, DOWN, begin, open_broker(proxy.url), "a", "b")
    assert texts(take(broker, timeout=30)) == ["a", "b"]
    proxy.cut()
    sending.result()


def test_the_daemon_is_found_from_the_environment(daemon, open_broker, monkeypatch):
    with pytest.raises(client.ConnectionLost, match="brokerd serve"):
        open_broker(None)
    monkeypatch.setenv("BROKERD_DATA", str(daemon.settings.data))
    open_broker(None).create_database("other")
    monkeypatch.setenv("BROKERD_URL", daemon.url.replace("/master", "/other"))
    assert open_broker(None).status()["database"] == "other"


def test_a_bad_url_is_refused_without_showing_its_secret(daemon, open_broker):
    with pytest.raises(client.LoginFailed):
        open_broker(daemon.url.replace("admin:", "admin:x"))
    for url in ("http://a:hunter2@h", "brokerd://a:hunter2@h:port", "brokerd://a:hunter2@h/d?x=1"):
        with pytest.raises(client.InvalidArgument) as caught:
            open_broker(url)
        assert "hunter2" not in str(caught.value)


def test_bad_arguments_are_named(broker):
    for field, verb, arguments, options in [
        ("'body'", "post", ("shop", "billing", 5), {}),
        ("'body'", "post", ("shop", "billing", {"a": {1}}), {}),
        ("'body'", "post", ("shop", "billing", "\ud800"), {}),
        ("'headers'", "post", ("shop", "billing"), {"headers": {1: 2}}),
        ("'headers'", "post", ("shop", "billing"), {"headers": {"h": bytes(70_000)}}),
        ("'delay'", "post", ("shop", "billing"), {"delay": timedelta(-1)}),
        ("'to_service'", "post", ("shop", object()), {}),
        ("'dialog'", "send", ("nonsense",), {}),
        ("'message'", "reply", ("nonsense",), {}),
        ("'top'", "receive", ("shop",), {"top": 0}),
        ("'timeout'", "receive", ("shop",), {"timeout": "1"}),
    ]:
        with pytest.raises(client.InvalidArgument, match=field):
            do(broker, verb, *arguments, **options)
    assert drain(broker) == []


def test_the_largest_body_goes_through_and_one_byte_more_does_not(broker):
    body = bytes(range(256)) * (1 << 18)
    with pytest.raises(client.MessageTooLarge, match="max_body"):
        begin(broker, body + b"x")
    with pytest.raises(client.TransactionTooLarge, match="max_transaction"):
        begin(broker, *[body] * 5)
    begin(broker, body)
    assert [m.body == body for m in drain(broker)] == [True]


def test_a_transaction_may_span_many_frames(broker):
    with broker.transaction() as tx:
        for number in range(3000):
            tx.post("shop", "billing", f"{number:1000}", target_group="g")
    assert [int(m.text) for m in drain(broker)] == list(range(3000))


def test_cancelling_a_wait_rolls_back_and_a_begun_commit_finishes(daemon, broker):
    async def hold(remote):
        async with remote.transaction() as tx:
            await tx.receive("billing")
            await tx.receive("shop", timeout=None)

    async def post(remote):
        async with remote.transaction() as tx:
            await tx.post("shop", "billing", "committed")

    async def main():
        async with await client.connect_async(daemon.url) as remote:
            holding = asyncio.create_task(hold(remote))
            await asyncio.to_thread(await_readers, broker, "shop", 1)
            holding.cancel()
            assert texts(await asyncio.to_thread(take, broker, timeout=30)) == ["held"]
            posting = asyncio.create_task(post(remote))
            await asyncio.sleep(0)
            assert posting.cancel()

    begin(broker, "held")
    asyncio.run(main())
    assert texts(drain(broker)) == ["committed"]


def test_the_client_imports_only_msgpack_and_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import brokerd_client;"
        "new = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(*new - sys.stdlib_module_names)"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    ours = {name for name in imported if not name.startswith(("_", "cython", "brokerd__mypyc"))}
    assert ours == {"brokerd_client", "brokerd_protocol", "msgpack"}


@pytest.mark.parametrize("odd", [7, 2**70, 1.5, b"x", None, ["x"], Path("x")], ids=type)
def test_an_argument_of_the_wrong_type_never_raises_a_bare_type_error(daemon, broker, odd):
    """Compiled code checks its annotations, and must leave these to the client and the daemon."""
    dialog = begin(broker, "x")
    sending = {"from_service": "shop", "to_service": "billing"}
    usual = {
        "begin_dialog": sending,
        "post": sending,
        "publish": {"from_service": "shop", "topic": "news"},
        "send": {"dialog": dialog},
        "receive": {"queue": "shop"},
        "end": {"dialog": dialog, "error": 1, "description": "x"},
        "set_timer": {"dialog": dialog, "seconds": 100},
        "move": {"dialog": dialog, "group": "g"},
        "get_state": {"group": "g", "service": "shop"},
        "set_state": {"group": "g", "service": "shop", "value": 1},
        "rollback": {},
    }
    for name, given in usual.items():
        for field in list(inspect.signature(getattr(client.Transaction, name)).parameters)[1:]:
            with suppress(client.BrokerError), broker.transaction() as tx:
                getattr(tx, name)(**given | {field: 0 if field == "timeout" else odd})
                tx.flush()
                tx.rollback()
    for field in ("limit", "offset", "body_limit"):
        with suppress(client.BrokerError):
            broker.view("services", **{field: odd})
    with pytest.raises(client.InvalidArgument):
        broker.view(odd)
    with suppress(client.InvalidArgument), broker.transaction(key=odd) as tx:
        tx.post("shop", "shop")
    for options in ({"url": odd or 0.5}, {"url": daemon.url, "database": odd or 0.5}):
        with pytest.raises(client.BrokerError):
            client.connect(**options)


def test_public_classes_can_be_subclassed_inspected_and_patched(daemon, broker):
    class Counting(client.Broker):
        def transaction(self, **options):
            self.count = getattr(self, "count", 0) + 1
            return super().transaction(**options)

    for name, public in vars(client).items():
        if inspect.isclass(public) or inspect.isroutine(public):
            assert name in inspect.getsource(public)
    with (
        Counting(daemon.url, None, 1) as own,
        mock.patch.object(client.Transaction, "post") as post,
    ):
        do(own, "post", "shop", "billing", "x")
    assert (own.count, post.call_count, drain(broker)) == (1, 1, [])
