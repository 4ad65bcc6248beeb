"""Several databases in one daemon."""

from uuid import uuid4

import pytest

import brokerd_client as client
from support.helpers import begin, column, dead, do, drain, take, texts


@pytest.fixture
def other(daemon, broker, open_broker):
    broker.create_database("other")
    other = open_broker(daemon.url, database="other")
    other.create_service("stock")
    return other


def broker_id(broker, name):
    return column(broker, "databases", "service_broker_guid", name=name)[0]


def test_a_dialog_crosses_databases_and_a_handle_does_not(daemon, broker, other):
    initiator = begin(broker, "reserve", target="stock")
    other.create_service("shop")
    daemon.restart()
    with other.transaction() as tx:
        tx.reply(tx.receive("stock")[0], "reserved")
    assert (texts(drain(broker, "shop")), drain(other, "shop")) == (["reserved"], [])
    with pytest.raises(client.UnknownDialog):
        do(other, "send", initiator)
    with pytest.raises(client.UnknownObject):
        take(broker, "stock")


def test_a_broker_id_picks_among_services_of_one_name(broker, other):
    other.create_service("billing")
    begin(broker, "home")
    begin(broker, "away", broker_instance=broker_id(broker, "other"))
    begin(broker, "nowhere", broker_instance=(unknown := uuid4()))
    assert (texts(drain(broker)), texts(drain(other))) == (["home"], ["away"])
    assert str(unknown) in column(broker, "transmission_queue", "transmission_status")[0]


@pytest.mark.parametrize("name", ["master", "other"])
def test_a_disabled_broker_holds_messages(broker, other, name):
    broker.alter_database(name, enabled=False)
    begin(broker, "a", "b", target="stock")
    statuses = column(other, "transmission_queue", "transmission_status", database="master")
    assert statuses == [f"The broker of database {name!r} is disabled. Enable it."] * 2
    broker.alter_database(name, enabled=True)
    assert texts(drain(other, "stock")) == ["a", "b"]


def test_a_new_broker_erases_dialogs_in_silence(broker, other):
    before = broker_id(broker, "other")
    begin(broker, "unread", target="stock")
    broker.alter_database("other", new_broker=True)
    assert broker_id(broker, "other") != before
    assert other.view("conversation_endpoints") == drain(broker, "shop") == []
    assert dead(other) == ["unread"]
    begin(broker, "fresh", target="stock")
    assert texts(drain(other, "stock")) == ["fresh"]


def test_error_conversations_fails_both_sides(broker, other):
    begin(broker, "unread", target="stock")
    broker.alter_database("other", error_conversations=True)
    assert texts(drain(other, "stock")) == ["unread", "ERROR -9719"]
    assert texts(drain(broker, "shop")) == ["ERROR -9720"]


def test_a_dropped_database_is_gone_for_its_clients(daemon, broker, other, open_broker):
    begin(broker, "unread", target="stock")
    do(other, "set_state", "g", 1, service="stock")
    broker.drop_database("other")
    assert texts(drain(broker, "shop")) == ["ERROR -8470"]
    with pytest.raises(client.UnknownDatabase):
        take(other, "stock")
    with pytest.raises(client.UnknownDatabase, match="'other'"):
        open_broker(daemon.url, database="other")
    broker.create_database("other")
    assert other.view("services") == []


@pytest.mark.parametrize(
    ("types", "code"), [({"a": "any"}, -8498), ({"a": "any", "b": "target"}, -8457)]
)
def test_the_destination_checks_its_own_contract(broker, other, types, code):
    for side, contract in ((broker, {"b": "any"}), (other, types)):
        side.create_message_type("a")
        side.create_message_type("b")
        side.create_contract("c", contract)
    other.alter_service("stock", contracts=["c"])
    begin(broker, "x", target="stock", contract="c", type="b")
    assert texts(drain(broker, "shop")) == [f"ERROR {code}"]
