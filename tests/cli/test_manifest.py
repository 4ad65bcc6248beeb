"""`export` and `apply`."""

import re
import tomllib
from dataclasses import fields
from datetime import UTC, datetime, timedelta

import pytest

from brokerd.cli import cli
from brokerd.manifest.kinds import KINDS
from brokerd_client import NOTIFICATION_CONTRACT, connect
from brokerd_protocol import operations
from reference import ROOT
from support.helpers import begin, column, take, texts

ODD = "//shop/a.b \"c\" 'd' \\ é"
SCHEMA = """<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">
  <xs:element name="order" type="xs:int"/>
</xs:schema>"""
PROGRAMS = {"biller": {"command": ["true"]}}


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(programs=PROGRAMS)


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        yield broker


@pytest.fixture
def apply(daemon, command, tmp_path):
    def run(text, *flags, to=daemon, status=0):
        path = tmp_path / "shop.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return command("--url", to.url, "apply", path, *flags, status=status)

    return run


@pytest.fixture
def export(daemon, command):
    return lambda *flags, of=daemon: command("--url", of.url, "export", *flags)


def define_everything(broker):
    broker.create_service("clock")
    broker.create_schedule("nightly", "30 2 * * *", "clock", ODD, {"a": "é"}, timezone="Asia/Tokyo")
    broker.create_message_type(ODD, validation="valid_xml", schema=SCHEMA)
    awkward = SCHEMA.replace("\n", "<!-- ''' \"\"\" \\ \x7f -->\r\n")
    broker.create_message_type("awkward", validation="valid_xml", schema=awkward)
    broker.create_contract("orders", {ODD: "initiator", "DEFAULT": "target"})
    broker.create_queue("work", retention=True, poison="off", max_attempts=9, max_messages=70)
    broker.create_queue("auto", enabled=False, activation="biller", max_readers=3)
    broker.create_service(ODD, queue="work", contracts=["orders"], idle_limit=1.5)
    broker.create_service("alarms", contracts=[NOTIFICATION_CONTRACT, "DEFAULT"])
    broker.create_priority("fast", 9, contract="orders", local_service=ODD, remote_service="far")
    broker.create_topic("news")
    broker.subscribe("news", "alarms")
    broker.create_route("far", "link://office", service="far", lifetime=86400)
    broker.create_route("one", "local", service="x", broker_instance="1" * 32)
    broker.create_event_notification("stopped", "work", "alarms")


def test_a_procedures_activation_is_left_to_tsql(broker, apply, export):
    with broker.transaction() as tx:
        tx.tsql("CREATE PROC p AS RETURN")
        tx.tsql(
            "CREATE QUEUE q WITH ACTIVATION "
            "(PROCEDURE_NAME = p, MAX_QUEUE_READERS = 3, EXECUTE AS OWNER)"
        )
    text = export()
    assert tomllib.loads(text)["queues"] == {"q": {"poison": "disable"}}
    assert apply(text) == "Nothing to change.\n"
    apply("[queues.q]\nretention = true", "--drop")
    (queue,) = broker.view("service_queues")
    assert queue["is_retention_enabled"] and queue["is_activation_enabled"]
    assert (queue["activation_procedure"], queue["max_readers"]) == ("[dbo].[p]", 3)


def test_an_export_keeps_each_key_on_one_line(broker, export):
    define_everything(broker)
    text = export()
    assert '\n[topics.news]\nsubscribers = ["alarms"]\n' in text
    assert "\n[contracts.orders]\ntypes = { " in text


def test_an_export_rebuilds_every_database_elsewhere(daemon, broker, start_daemon, apply, export):
    define_everything(broker)
    broker.create_database("second one")
    broker.alter_database("second one", honor_priority=True, enabled=False)
    with connect(daemon.url, database="second one") as second:
        define_everything(second)
    text, copy = export("--all"), start_daemon("copy", programs=PROGRAMS)
    assert all(tomllib.loads(text)["databases"]["master"][kind] for kind in KINDS)
    assert apply(text) == "Nothing to change.\n"
    empty = export("--all", of=copy)
    planned = apply(text, "--dry-run", "--json", to=copy)["changes"]
    assert export("--all", of=copy) == empty
    assert apply(text, "--json", to=copy)["changes"] == planned
    assert apply(text, "--drop", to=copy) == "Nothing to change.\n"

    def timeless(text):
        return [line for line in text.splitlines() if not line.startswith("expires")]

    assert timeless(export("--all", of=copy)) == timeless(text)
    with connect(copy.url) as other:
        schemas = [column(one, "service_message_types", "schema") for one in (broker, other)]
        assert schemas[0] == schemas[1]


def test_an_export_is_readable_and_holds_no_terminal_codes(broker, apply, export):
    define_everything(broker)
    broker.create_service("a\u2028b\u202e")
    text = export()
    assert "\n  <xs:element name=" in text and text.replace("\n", "").isprintable()
    assert apply(text, "--drop") == "Nothing to change.\n"
    shown = apply('[contracts.c.types]\n"DEFAULT" = "any"', "--dry-run")
    assert '    types = { DEFAULT = "any" }\n' in shown


def test_the_file_has_a_key_for_every_option():
    not_keys = {"name", "lifetime", "mirror_address", "encoding"}
    for kind in KINDS.values():
        options = {field.name for field in fields(operations.READERS[f"create_{kind.noun}"].cls)}
        assert options - not_keys <= set(kind.keys)


def test_the_commands_have_a_flag_for_every_queue_option():
    options = {field.name for field in fields(operations.READERS["create_queue"].cls)}
    for verb in ("create", "alter"):
        flags = cli.commands["queue"].commands[verb].params
        assert {flag.name for flag in flags if flag.expose_value} == options


def test_a_dry_run_shows_the_difference(broker, apply):
    broker.create_queue("work", max_messages=10, activation="biller")
    broker.create_queue("old")
    text = '[queues.work]\nretention = true\n[services.shop]\nidle_limit = "2m"\n'
    shown = apply(text, "--dry-run")
    assert shown.splitlines() == [
        "~ alter queue 'work'",
        "    retention: false -> true",
        "    max_messages: 10 -> (not set)",
        '    activation: "biller" -> (not set)',
        "+ create queue 'shop'",
        "+ create service 'shop'",
        '    queue = "shop"',
        "    idle_limit = 120",
        "? keep queue 'old'",
        "Would make 3 changes.",
        "The file lacks 1 definition, which only --drop removes.",
    ]
    assert apply(text) == shown.replace("Would make", "Made")
    assert "Nothing to change." in apply(text)


def test_nothing_is_dropped_unless_asked(broker, apply, export):
    define_everything(broker)
    text = "[services.shop]\n[topics.news]\n"
    assert "- drop" not in apply(text)
    assert column(broker, "topics", "subscribers") == [["alarms"]]
    assert "defines nothing" in apply("# cut short\n", "--drop", status=1)
    apply(text, "--drop")
    left = tomllib.loads(export())
    assert {kind: list(left[kind]) for kind in KINDS if kind in left} == {
        "queues": ["shop"],
        "services": ["shop"],
        "topics": ["news"],
    }
    begin(broker, "still routed", target="shop")
    assert texts(take(broker, "shop")) == ["still routed"]


def test_a_contract_is_replaced_only_with_drop(broker, apply, export):
    define_everything(broker)
    before = export()
    text = before.replace('DEFAULT = "target"', 'DEFAULT = "initiator"')
    assert "pass --drop to replace it" in apply(text, status=1)
    assert export() == before
    apply(text, "--drop")
    assert export() == text


def test_what_cannot_be_altered_in_place_still_converges(apply):
    def text(a, b, route):
        return f"[priorities.a]\nlevel=1\n{a}\n[priorities.b]\nlevel=2\n{b}\n[routes.r]\n{route}"

    x, y = 'remote_service = "x"', 'remote_service = "y"'
    later = f"{datetime.now(UTC) + timedelta(days=1):%FT%TZ}"
    for step in (
        text(x, y, f'address = " LINK://office"\nservice = "x"\nexpires = {later}'),
        text(y, x, 'address = "link://office"'),
        text(y, 'remote_service = "ANY"', 'address = "Local"\nexpires = 2001-01-01T00:00:00Z'),
    ):
        assert "Made" in apply(step)
        assert apply(step) == "Nothing to change.\n"


def test_subscribers_on_a_link_are_kept(sites, apply, export):
    text = '[topics.news]\nlinked_subscribers = { office = ["billing"] }\n'
    apply(text, to=sites.shop_daemon)
    assert tomllib.loads(export(of=sites.shop_daemon))["topics"] == tomllib.loads(text)["topics"]


def test_a_mistake_names_its_line_and_changes_nothing(broker, apply, export):
    before = export()
    start = f"[message_types.a]\nvalidation = 'valid_xml'\nschema = '''{SCHEMA}'''\n[queues.one]\n"
    for rest, line, said in (
        ("retension = true", 7, "no key 'retension' in queue 'one'. Did you mean 'retention'?"),
        ("[queue.two]", 7, "Did you mean 'queues'?"),
        ("[databases.x.servces.a]", 7, "Did you mean 'services'?"),
        ("poison = 'off'\n[queues.two]\npoison = 'of'", 9, "Did you mean 'off'?"),
        ("max_attempts = true", 7, "whole number"),
        ("max_readers = 2", 7, "without an activation"),
        ("[services.a]\ncontracts = [\n'DEFALT',\n]", 8, "Did you mean 'DEFAULT'?"),
        ("[services.a]\nqueue = 'once'", 8, "no queue 'once'. Did you mean 'one'?"),
        ("[services.shop.billing]", 7, '[services."shop.billing"]'),
        ("[[services]]\nname = 'a'", 7, "[services.NAME]"),
        ("[routes.a]", 7, "lacks the key 'address'"),
        ("[routes.a]\naddress = 'office:4022'", 8, "tcp://HOST:PORT"),
        ("[message_types.DEFAULT]", 7, "is built in"),
        ("[message_types.b]\nvalidation = 'valid_xml'\nschema = '<a'", 9, "schema"),
        ("[topics.a]\nlinked_subscribers.office = ['b']", 8, "no link 'office'"),
        ("[priorities.a]\nlevel = 1\n[priorities.b]\nlevel = 2", 9, "the same dialogs"),
        ("[users.ada]", 7, "brokerd user"),
        ("[databases.MASTER]", 7, "described twice"),
    ):
        error = apply(start + rest, status=1)
        assert f"shop.toml, line {line}: " in error and said in error
    assert "line 7" in apply(start + "oops\n", status=1)
    assert export() == before


def test_the_manuals_example_applies(apply):
    (text,) = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/operations.md").read_text())
    assert "+ create database 'archive'" in apply(text)
    assert apply(text, "--drop") == "Nothing to change.\n"


def test_a_refusal_says_how_far_it_got(apply):
    error = apply("[queues.a]\n[queues.b]\nactivation = 'biler'", status=1)
    assert "create queue 'b'" in error and "'biller'" in error and "after 1 change;" in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(broker, apply, export, encoding):
    define_everything(broker)
    assert apply(export().replace("\n", "\r\n").encode(encoding)) == "Nothing to change.\n"
