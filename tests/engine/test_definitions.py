"""Creating, altering and dropping objects, and what that does to live dialogs."""

import pytest

import brokerd_client as client
from support.helpers import (
    await_readers,
    begin,
    column,
    converse,
    dead,
    do,
    drain,
    in_thread,
    state,
    take,
    texts,
)

CATALOG = [
    "databases",
    "service_message_types",
    "service_contracts",
    "service_contract_message_usages",
    "services",
    "service_contract_usages",
    "service_queue_usages",
    "service_queues",
    "conversation_priorities",
    "event_notifications",
    "topics",
]


@pytest.fixture
def deal(broker):
    for name in ("order", "invoice", "note", "unused"):
        broker.create_message_type(name)
    broker.create_contract("deal", {"order": "initiator", "invoice": "target", "note": "any"})
    broker.alter_service("billing", add_contracts=["deal"])


def catalog(broker):
    return [broker.view(name) for name in CATALOG]


def test_a_contract_says_who_may_send_what(broker, deal):
    initiator, target = converse(broker, contract="deal", type="order")
    for handle, type, number in [
        (initiator, "invoice", 8432),
        (target, "order", 8434),
        (initiator, "unused", 8431),
        (initiator, "DEFAULT", 8431),
        (initiator, "undefined", 8428),
    ]:
        with pytest.raises(client.BrokerError, match=type) as caught:
            do(broker, "send", handle, type=type)
        assert caught.value.number == number
    do(broker, "send", [initiator, target], "both may", type="note")
    assert texts(drain(broker) + drain(broker, "shop")) == ["both may"] * 2


def test_a_service_without_contracts_only_initiates(broker):
    broker.create_service("caller", contracts=[])
    _, target = converse(broker, source="caller")
    do(broker, "send", target, "reply")
    assert texts(drain(broker, "caller")) == ["reply"]
    begin(broker, "unwelcome", target="caller")
    assert texts(drain(broker, "shop")) == ["ERROR -8408"]
    assert dead(broker) == ["unwelcome"]


def test_create_agrees_or_names_the_difference(broker):
    broker.create_queue("q", poison="off", max_attempts=3)
    broker.create_queue("q")
    broker.create_queue("q", poison="off")
    with pytest.raises(client.ObjectExists, match="max_attempts is 3, not 4"):
        broker.create_queue("q", max_attempts=4)
    with pytest.raises(client.ObjectExists, match="queue is 'shop', not 'q'"):
        broker.create_service("shop", queue="q")


def test_definitions_survive_a_restart_and_can_all_be_dropped(daemon, broker, deal):
    broker.create_database("other")
    broker.create_priority("urgent", 9, contract="deal", local_service="shop", remote_service="x")
    broker.create_topic("news")
    broker.subscribe("news", "shop")
    broker.create_service("alerts", contracts=[client.NOTIFICATION_CONTRACT], idle_limit=60)
    broker.create_event_notification("watch", "billing", "alerts")
    before = catalog(broker)
    daemon.restart()
    assert catalog(broker) == before
    broker.create_service("alerts", contracts=[client.NOTIFICATION_CONTRACT], idle_limit=60)
    broker.create_contract("deal", {"note": "any", "order": "initiator", "invoice": "target"})
    broker.drop_event_notification("watch")
    broker.drop_topic("news")
    broker.drop_priority("urgent")
    broker.drop_database("other")
    for name in ("shop", "billing", "alerts"):
        broker.drop_service(name)
        broker.drop_queue(name)
    broker.drop_contract("deal")
    broker.drop_message_type("order")
    daemon.restart()
    assert [len(rows) for rows in catalog(broker)] == [1, 9, 3, 3, 0, 0, 0, 0, 0, 0, 0]


def test_a_bad_definition_names_its_fault_and_changes_nothing(broker, deal):
    broker.create_priority("p", 7, local_service="shop")
    before = catalog(broker)
    cases = [
        (60004, "'name' has 129", "create_queue", ("q" * 129,), {}),
        (60004, "'name' has 0", "create_service", ("",), {}),
        (60004, "control character", "create_topic", ("a\nb",), {}),
        (60004, "'name' must be a string", "create_database", (5,), {}),
        (60004, "'poison' must be one of", "create_queue", ("q",), {"poison": "ignore"}),
        (60004, "'max_attempts'", "create_queue", ("q",), {"max_attempts": 0}),
        (60004, "'enabled'", "alter_queue", ("shop",), {"enabled": "no"}),
        (60004, "no field 'colour'", "alter_queue", ("shop",), {"colour": "red"}),
        (60004, "'#'", "create_service", ("#temporary",), {}),
        (60004, "'validation'", "create_message_type", ("t",), {"validation": "yaml"}),
        (60004, "'schema'", "create_message_type", ("t",), {"validation": "valid_xml"}),
        (60004, "sender of 'order'", "create_contract", ("c", {"order": "both"}), {}),
        (
            60004,
            "must list the contract",
            "create_event_notification",
            ("n", "shop", "billing"),
            {},
        ),
        (8428, "'nothing'", "create_contract", ("c", {"nothing": "any"}), {}),
        (8492, "initiator", "create_contract", ("c", {"order": "target"}), {}),
        (8404, "twice", "create_service", ("s",), {"contracts": ["deal", "deal"]}),
        (8425, "'nothing'", "create_service", ("s",), {"contracts": ["nothing"]}),
        (208, "'nothing'", "create_service", ("s",), {"queue": "nothing"}),
        (
            8425,
            "'nothing'",
            "alter_service",
            ("shop",),
            {"queue": "billing", "contracts": "nothing"},
        ),
        (8493, "already", "alter_service", ("shop",), {"queue": "shop"}),
        (33302, "'level'", "create_priority", ("q", 11), {}),
        (33303, "priority 'p'", "create_priority", ("q", 1), {"local_service": "shop"}),
        (3716, "contract 'deal'", "drop_message_type", ("order",), {}),
        (3716, "service 'billing'", "drop_contract", ("deal",), {}),
        (3716, "service 'shop'", "drop_queue", ("shop",), {}),
        (3716, "priority 'p'", "drop_service", ("shop",), {}),
        (9663, "built in", "drop_contract", ("DEFAULT",), {}),
        (9663, "built in", "alter_message_type", ("DEFAULT",), {"validation": "json"}),
        (9663, "built in", "drop_database", ("master",), {}),
        (208, "'nothing'", "subscribe", ("nothing", "shop"), {}),
    ]
    for number, named, method, arguments, options in cases:
        with pytest.raises(client.BrokerError, match=named) as caught:
            getattr(broker, method)(*arguments, **options)
        assert caught.value.number == number, (method, arguments)
    assert catalog(broker) == before


def test_names_are_just_text(daemon, broker):
    names = ["'; DROP TABLE runs; --", "//shop/Örder [1]", "Billing", "%s {0}", "q" * 128]
    for name in names:
        broker.create_service(name)
        begin(broker, name, target=name)
    daemon.restart()
    assert [texts(drain(broker, name)) for name in names] == [[name] for name in names]


def test_a_service_takes_its_messages_to_a_new_queue(broker):
    initiator, target = converse(broker)
    do(broker, "send", initiator, "queued")
    broker.create_queue("new")
    waiting = in_thread(take, broker, "new", timeout=30)
    await_readers(broker, "new", 1)
    broker.alter_service("billing", queue="new")
    assert [(m.text, m.dialog) for m in waiting.result()] == [("queued", target)]


def test_services_may_share_a_queue(broker):
    broker.create_service("refunds", queue="billing")
    for target in ("billing", "refunds", "billing"):
        begin(broker, "x", target=target)
    assert [m.to_service for m in drain(broker)] == ["billing", "refunds", "billing"]


def test_dropping_a_service_fails_the_far_sides_and_loses_nothing(broker):
    begin(broker, "unread")
    with broker.transaction() as tx:
        tx.send(tx.begin_dialog("billing", "shop"), "in flight")
        tx.flush()
        broker.drop_service("billing")
    assert texts(drain(broker, "shop")) == ["ERROR -8470"]
    assert sorted(dead(broker)) == ["in flight", "unread"]
    broker.create_service("billing")
    assert drain(broker) == []


def test_a_service_can_be_dropped_under_its_reader(broker):
    begin(broker, "read", "unread")
    with broker.transaction() as tx:
        (message,) = tx.receive("billing", top=1)
        tx.reply(message, "reply")
        tx.flush()
        dropping = in_thread(broker.drop_service, "billing")
        assert texts(take(broker, "shop", timeout=30)) == ["ERROR -8470"]
    dropping.result()
    assert sorted(dead(broker)) == ["reply", "unread"]


def test_dropping_a_queue_fails_its_readers(broker):
    broker.create_queue("q")
    waiting = in_thread(take, broker, "q", timeout=None)
    await_readers(broker, "q", 1)
    broker.drop_queue("q")
    assert isinstance(waiting.exception(), client.UnknownObject)


def test_a_contract_that_is_unlisted_refuses_new_dialogs_and_a_dropped_one_fails_all(broker, deal):
    initiator, target = converse(broker, contract="deal", type="order")
    plain, _ = converse(broker)
    broker.alter_service("billing", drop_contracts=["deal"])
    do(broker, "send", initiator, "still fine", type="note")
    begin(broker, "refused", contract="deal", type="order")
    assert texts(drain(broker, "shop")) == ["ERROR -8408"]
    broker.drop_contract("deal")
    assert texts(drain(broker)) == ["still fine", "ERROR -8487"]
    assert [state(broker, handle) for handle in (initiator, target, plain)] == ["ER", "ER", "CO"]


def test_the_most_specific_priority_wins(broker):
    steps = ["CLR", "CL-", "C-R", "C--", "-LR", "-L-", "--R", "---"]
    for level, step in enumerate(steps, 1):
        broker.create_priority(
            step,
            level,
            contract="DEFAULT" if "C" in step else None,
            local_service="billing" if "L" in step else None,
            remote_service="shop" if "R" in step else None,
        )
    levels = []
    for step in steps:
        begin(broker, "x")
        levels.append(take(broker)[0].priority)
        broker.drop_priority(step)
    assert levels == [1, 2, 3, 4, 5, 6, 7, 8]


def test_higher_priorities_are_received_first_and_endpoints_keep_theirs(daemon, broker):
    broker.create_service("vip")
    broker.create_priority("vip", 9, remote_service="vip")
    begin(broker, "plain")
    begin(broker, "grouped plain", target_group="g")
    begin(broker, "high", source="vip", target_group="g")
    broker.alter_priority("vip", level=1)
    begin(broker, "low", source="vip")
    begin(broker, "plain too")
    daemon.restart()
    expected = ["high", "grouped plain", "plain", "plain too", "low"]
    assert texts(broker.peek("billing")) == texts(drain(broker)) == expected
    assert column(broker, "conversation_endpoints", "priority", service="vip") == [5, 5]
