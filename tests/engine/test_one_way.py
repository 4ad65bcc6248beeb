"""Posts, topics and requests."""

import asyncio
import subprocess
import sys

import pytest

import brokerd_client as client
from support.audit import count_rows
from support.helpers import dead, do, drain, eventually, in_thread, take, texts


def test_a_post_leaves_nothing_behind_and_replies_to_it_are_dropped(daemon, broker):
    do(broker, "post", "shop", "billing", "event")
    with broker.transaction() as tx:
        (message,) = tx.receive("billing")
        tx.reply(message, "unheard")
    assert drain(broker, "shop") == drain(broker) == dead(broker) == []
    daemon.stop()
    assert count_rows(daemon.settings.data, "endpoints") == 0


def test_a_rejected_post_is_found_with_its_reason_and_can_be_retried(broker):
    broker.create_message_type("t", validation="json")
    do(broker, "post", "shop", "billing", "invalid", type="t", headers={"h": 1})
    do(broker, "post", "shop", "billing", "unwanted")
    with broker.transaction() as tx:
        tx.end(tx.receive("billing")[0].dialog, error=3, description="no such customer")
    invalid, unwanted = broker.view("dead_letters")
    assert "failed json validation" in invalid["reason"]
    assert "no such customer" in unwanted["reason"] and unwanted["error_code"] == 3
    broker.alter_message_type("t", validation="none")
    broker.retry(invalid["id"])
    assert [(m.text, m.headers) for m in drain(broker)] == [("invalid", {"h": 1})]
    assert broker.view("conversation_endpoints") == []


def test_a_subscriber_that_was_away_gets_everything_in_order(daemon, broker):
    broker.create_topic("orders")
    broker.create_service("audit")
    do(broker, "publish", "shop", "orders", "before anyone")
    for service in ("billing", "audit", "audit"):
        broker.subscribe("orders", service)
    broker.alter_queue("audit", enabled=False)
    for number in range(6):
        do(broker, "publish", "shop", "orders", str(number), target_group=f"g{number % 2}")
    daemon.restart()
    broker.alter_queue("audit", enabled=True)
    broker.unsubscribe("orders", "billing")
    do(broker, "publish", "shop", "orders", "last")
    assert texts(drain(broker)) == list("024135")
    assert texts(drain(broker, "audit")) == [*"024135", "last"]


def test_two_hundred_callers_each_get_their_own_reply(daemon):
    async def respond(broker):
        async with broker.transaction() as tx:
            while True:
                for message in await tx.commit_and_receive("billing", timeout=None, groups=10):
                    if message.is_end:
                        await tx.end(message.dialog)
                    else:
                        await tx.reply(message, "re " + message.text)

    async def main():
        async with await client.connect_async(daemon.url) as broker:
            await broker.create_service("shop")
            await broker.create_service("billing")
            responder = asyncio.create_task(respond(broker))
            thief = asyncio.create_task(broker.transaction().receive("shop", timeout=None))
            calls = [broker.request("shop", "billing", str(n)) for n in range(200)]
            assert texts(await asyncio.gather(*calls)) == [f"re {n}" for n in range(200)]
            while await broker.view("conversation_endpoints"):
                await asyncio.sleep(0.01)
            assert not thief.done()
            responder.cancel()
            thief.cancel()

    asyncio.run(main())


def test_a_request_that_times_out_leaves_only_a_dead_letter(broker):
    with pytest.raises(client.RequestTimeout):
        broker.request("shop", "billing", "anyone?", timeout=0.05)
    eventually(lambda: not broker.view("conversation_endpoints"))
    assert (drain(broker), dead(broker)) == ([], ["anyone?"])


def test_a_refused_request_raises_the_error(broker):
    asking = in_thread(broker.request, "shop", "billing", "x")
    with broker.transaction() as tx:
        tx.end(tx.receive("billing", timeout=30)[0].dialog, error=404, description="unknown")
    assert isinstance(error := asking.exception(), client.DialogError)
    assert (error.code, error.description) == (404, "unknown")
    assert broker.view("conversation_endpoints") == []


def test_a_request_outlives_a_restart(daemon, broker):
    asking = in_thread(broker.request, "shop", "billing", "x")
    eventually(lambda: broker.peek("billing"))
    daemon.restart()
    with broker.transaction() as tx:
        (message,) = tx.receive("billing")
        tx.reply(message, "answer")
        tx.end(message.dialog)
    assert asking.result().text == "answer"
    assert broker.view("conversation_endpoints") == []


def test_a_caller_that_dies_leaves_no_dialog(daemon, broker):
    program = "import sys, brokerd_client as c; c.connect(sys.argv[1]).request('shop', 'billing')"
    with subprocess.Popen([sys.executable, "-c", program, daemon.url]) as caller:
        (message,) = take(broker, timeout=30)
        caller.kill()
    with broker.transaction() as tx:
        tx.reply(message, "for no one")
        tx.end(message.dialog)
    assert drain(broker, "shop") == []
    daemon.advance(31)
    assert (broker.view("conversation_endpoints"), dead(broker)) == ([], ["for no one"])
