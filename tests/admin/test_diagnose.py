"""`brokerd diagnose` finds each cause, and the command that it names cures it."""

import re
import shlex

import pytest

import brokerd_client as client
from support.helpers import PATIENCE, begin, column, do, drain, eventually, fail, in_thread, take
from support.sites import await_reason, cut


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def found(broker, kind, *pair, **scope):
    return [one for one in broker.diagnose(*pair, **scope) if one["kind"] == kind]


def no_route(broker, daemon):
    broker.drop_route("AutoCreatedLocal")


def expired_route(broker, daemon):
    broker.alter_route("AutoCreatedLocal", lifetime=1)
    daemon.advance(2)


def failing_message(broker, daemon):
    begin(broker, "bad")
    fail(broker)


def leak(broker, daemon):
    with broker.transaction() as tx:
        for _ in range(100):
            tx.send(dialog := tx.begin_dialog("shop", "billing"))
            tx.end(dialog)
    drain(broker)


CAUSES = {
    "misspelt service": lambda b, d: (b.drop_service("billing"), b.create_service("Billing")),
    "no such service": lambda b, d: b.drop_service("billing"),
    "contract": lambda b, d: b.alter_service("billing", contracts=[]),
    "no route": no_route,
    "expired route": expired_route,
    "disabled queue": lambda b, d: b.alter_queue("billing", enabled=False),
    "disabled broker": lambda b, d: b.alter_database("master", enabled=False),
    "full queue": lambda b, d: b.alter_queue("billing", max_messages=1),
    "failing message": failing_message,
    "leaking dialogs": leak,
}


@pytest.mark.parametrize("kind", CAUSES)
def test_a_cause_is_found_and_its_command_cures_it(broker, daemon, command, kind):
    assert command("--url", daemon.url, "diagnose") == "Nothing is wrong.\n"
    CAUSES[kind](broker, daemon)
    begin(broker, "stuck")
    (finding,) = found(broker, kind)
    assert found(broker, kind, "shop", "billing") == [finding]
    assert finding["cure"] in command("--url", daemon.url, "diagnose", status=1)
    command("--url", daemon.url, *shlex.split(re.findall(r"brokerd ([^,]*)", finding["cure"])[-1]))
    daemon.advance(2 * 86400 * (kind == "leaking dialogs"))
    assert found(broker, kind) == []


def test_no_reader(broker, daemon):
    dialog = begin(broker, "unread")
    assert found(broker, "no reader") == found(broker, "no reader", dialog=dialog) != []


def test_a_missing_grant(broker, daemon, command):
    url = command("--url", daemon.url, "user", "create", "ada").strip()
    with pytest.raises(client.PermissionDenied):
        client.connect(url)
    assert found(broker, "missing grant")[0]["cure"] == "brokerd grant connect --to ada"
    for finding in found(broker, "missing grant", "shop", "billing", user="ada"):
        command("--url", daemon.url, *shlex.split(finding["cure"])[1:])
    with client.connect(url) as ada:
        begin(ada, "allowed")
    assert found(broker, "missing grant") == []


@pytest.mark.settings(disk_reserve="900000GiB")
def test_a_low_disk(broker):
    assert found(broker, "low disk")


def test_what_goes_wrong_with_links(sites):
    shop, office = sites.shop, sites.office
    office.alter_link("shop", deny=["billing"])
    dialog = begin(shop, "stuck")
    await_reason(shop, "not permitted")
    assert "--allow" in found(shop, "missing grant", dialog=dialog)[0]["cause"]
    cut(sites)
    assert found(shop, "unreachable peer", "shop", "billing")
    office.drop_link("shop")
    sites.proxy.refusing = False
    eventually(lambda: found(shop, "untrusted peer"))
    sites.shop_daemon.advance(3630 * 86400)
    assert len(found(shop, "certificate")) == 2


def test_who_holds_a_lock_and_a_way_to_end_it(broker, daemon, command):
    dialog = begin(broker, "order", target_group="ada")
    with pytest.raises(client.TransactionKilled), broker.transaction() as tx:
        tx.receive("billing")
        waiting = in_thread(do, broker, "get_state", "ada", service="billing")
        eventually(lambda: column(broker, "transactions", "state") == ["open", "waiting"])
        holder, waiter = broker.view("transactions")
        assert (holder["locks"], waiter["blocked_by"]) == (["group ada of billing"], holder["id"])
        (finding,) = found(broker, "held lock", dialog=dialog)
        command("--url", daemon.url, *finding["cure"].split()[1:])
        waiting.result(PATIENCE)
    assert take(broker)[0].attempts == 2


def test_a_name_is_not_taken_for_a_cause(broker):
    broker.create_route("untrusted-zone", "link://absent", service="far")
    begin(broker, "held", target="far")
    assert [finding["kind"] for finding in broker.diagnose()] == ["unreachable peer"]
