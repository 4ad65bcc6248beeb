"""Bodies are validated at their destination."""

import shutil
import socket

import pytest

import brokerd_client as client
from support.helpers import (
    begin,
    column,
    converse,
    dead,
    do,
    drain,
    eventually,
    in_thread,
    take,
    texts,
)
from support.sites import collect

SCHEMA = """<?xml version="1.0" encoding="utf-8"?>
<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">%s
  <xs:element name="qty" type="xs:positiveInteger"/>
</xs:schema>"""
BOMB = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><a>&b;</a>'
CASES = {
    "empty": ([""], ["x"], -8430),
    "json": (['{"é": [1, 2e9]}', "5", "9" * 5000], ["", "{", "NaN", "[" * 100_000], -8430),
    "well_formed_xml": (
        ["<a>é</a>", "<a/><b/>", "bare text", "", '<?xml version="1.0"?><a/>'],
        ["<a>", "a < b", "</body><body>", "<a>&nbsp;</a>", BOMB],
        -9615,
    ),
    "valid_xml": (
        ["<qty>3</qty>", "<qty>1</qty> <qty>2</qty>"],
        ["<qty>0</qty>", "<a/>", "x"],
        -9615,
    ),
}


def spellings(text):
    marked = "\ufeff" + text
    wide = [one.encode(code) for one in (text, marked) for code in ("utf-16-le", "utf-16-be")]
    return [text, text.encode(), marked.encode(), *wide] if text else [b""]


@pytest.mark.parametrize("validation", CASES)
def test_good_bodies_arrive_and_bad_ones_fail_their_dialog(broker, validation):
    good, bad, code = CASES[validation]
    schema = SCHEMA % "" if validation == "valid_xml" else None
    broker.create_message_type("t", validation=validation, schema=schema)
    good = [body for text in good for body in spellings(text)]
    bad = [body for text in bad for body in spellings(text)] + [b"\xc3\x28"]
    begin(broker, *good, type="t")
    for body in bad:
        begin(broker, body, type="t")
    errors = []
    while len(errors) < len(bad):
        errors += texts(take(broker, "shop", timeout=30))
    assert errors == [f"ERROR {code}"] * len(bad)
    assert len(drain(broker)) == len(good)
    assert len(broker.view("dead_letters")) == len(bad)


def test_a_later_failure_fails_both_sides(broker):
    broker.create_message_type("t", validation="json")
    begin(broker, "1", "oops", "3", type="t")
    assert texts(drain(broker)) == ["1", "ERROR -8499"]
    assert texts(drain(broker, "shop")) == ["ERROR -8462"]
    assert dead(broker) == ["oops", "3"]


def test_an_altered_type_does_not_recheck_the_queue(broker):
    broker.create_message_type("t")
    begin(broker, "not json", type="t")
    broker.alter_message_type("t", validation="json")
    begin(broker, "nor this", type="t")
    assert (texts(drain(broker)), dead(broker)) == (["not json"], ["nor this"])


def test_a_large_body_keeps_its_place_and_holds_up_no_other_dialog(daemon, broker):
    broker.create_message_type("t", validation="well_formed_xml")
    other, _ = converse(broker)
    large = "<a>" + "<b>x</b>" * 500_000 + "</a>"
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing")
        for body in (large, "<after/>", large + "<"):
            tx.send(dialog, body, type="t")
        tx.send(other, "passes")
    assert texts(take(broker)) == ["passes"]
    daemon.restart()
    assert texts(take(broker, "shop", timeout=60)) == ["ERROR -8462"]
    assert texts(drain(broker)) == [large, "<after/>", "ERROR -9615"]


def test_nothing_reads_a_file_or_the_network(broker, tmp_path):
    included = tmp_path / "included.xsd"
    included.write_text('<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema"/>')
    broker.create_message_type("t", validation="valid_xml", schema=SCHEMA % "")
    with socket.create_server(("127.0.0.1", 0)) as bait:
        for place in (included.as_uri(), f"http://127.0.0.1:{bait.getsockname()[1]}/x"):
            for tag in ("include", "import", "redefine"):
                schema = SCHEMA % f'<xs:{tag} schemaLocation="{place}"/>'
                with pytest.raises(client.InvalidArgument, match="schemaLocation"):
                    broker.create_message_type("u", validation="valid_xml", schema=schema)
            for body in (
                f'<!DOCTYPE qty [<!ENTITY e SYSTEM "{place}">]><qty>&e;</qty>',
                f'<!DOCTYPE qty SYSTEM "{place}"><qty>1</qty>',
            ):
                do(broker, "post", "shop", "billing", body, type="t")
            hint = 'xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:noNamespaceSchemaLocation'
            do(broker, "post", "shop", "billing", f'<qty {hint}="{place}">1</qty>', type="t")
        assert ["DOCTYPE" in row["reason"] for row in broker.view("dead_letters")] == [True] * 4
        assert len(drain(broker)) == 2
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


@pytest.mark.parametrize(
    ("validation", "body", "read"),
    [
        ("json", "\ufeff{}", lambda message: message.json == {}),
        (
            "well_formed_xml",
            '<?xml version="1.0" encoding="iso-8859-1"?><a>é</a>'.encode("latin-1"),
            lambda message: message.text.endswith("<a>é</a>"),
        ),
    ],
)
def test_what_passes_validation_can_be_read(broker, validation, body, read):
    broker.create_message_type("doc", validation=validation)
    begin(broker, body, type="doc")
    assert read(take(broker)[0])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("<a>", "a is not closed"),
        ('<?xml version="9" junk?><a/>', "declaration"),
        (b'<?xml version="1.0" encoding="unicode_escape"?><a/>', "unknown encoding"),
    ],
)
def test_bad_xml_is_described_in_its_own_terms(broker, body, words):
    broker.create_message_type("doc", validation="well_formed_xml")
    begin(broker, body, type="doc")
    assert words in take(broker, "shop")[0].error.description


def titles(pattern):
    restriction = (
        f'<xs:restriction base="xs:string"><xs:pattern value="{pattern}"/></xs:restriction>'
    )
    return (
        SCHEMA % f'<xs:element name="t"><xs:simpleType>{restriction}</xs:simpleType></xs:element>'
    )


BACKTRACKING = titles("([A-Za-z]{1,30} ?)+")
SLOW_TITLE = "<t>Wonderfully Unpronounceable Extraordinarily Longwinded Title-Page</t>"


@pytest.mark.parametrize(
    ("timeout", "words"), [("0.05s", "validation_timeout"), ("1h", "simplify the pattern")]
)
def test_a_body_that_defeats_a_pattern_is_rejected_while_others_are_served(
    start_daemon, timeout, words
):
    daemon = start_daemon(validation_timeout=timeout)
    with client.connect(daemon.url) as broker, client.connect(daemon.url) as other:
        broker.create_service("shop")
        broker.create_service("billing")
        broker.create_message_type("t", validation="valid_xml", schema=BACKTRACKING)
        slow = in_thread(begin, broker, "<t>First</t>", SLOW_TITLE, "<t>Third</t>", type="t")
        begin(other, "<t>Other</t>", type="t")
        slow.result(60)
        assert sorted(texts(drain(broker))) == ["<t>First</t>", "<t>Other</t>", "ERROR -9615"]
        assert dead(broker) == [SLOW_TITLE, "<t>Third</t>"]
        assert words in column(broker, "dead_letters", "reason")[0]


@pytest.mark.settings(validation_timeout="0.05s")
def test_messages_that_waited_through_a_restart_are_checked_at_their_delivery(daemon, broker):
    broker.create_message_type("t", validation="valid_xml", schema=BACKTRACKING)
    for body in ("<t>First</t>", SLOW_TITLE, "<t>Third</t>"):
        do(broker, "post", "shop", "billing", body, type="t", delay=60, target_group="g")
    daemon.restart()
    daemon.advance(61)
    assert texts(collect(broker, 2)) == ["<t>First</t>", "<t>Third</t>"]
    assert dead(broker) == [SLOW_TITLE]


@pytest.mark.settings(validation_timeout="0.05s")
def test_a_linked_daemon_checks_against_its_own_schema(sites):
    sites.office.create_message_type("t", validation="valid_xml", schema=BACKTRACKING)
    good = [f"<t>{'a' * length}</t>" for length in range(1, 20)]
    with sites.shop.transaction() as tx:
        for body in (*good[:9], SLOW_TITLE, *good[9:]):
            tx.post("shop", "billing", body, type="t", target_group="g")
    assert texts(collect(sites.office, len(good))) == good
    assert eventually(lambda: dead(sites.shop)) == [SLOW_TITLE]


def test_more_bodies_than_a_send_checks_early_all_arrive_in_order(broker):
    broker.create_message_type("t", validation="valid_xml", schema=SCHEMA % "")
    bodies = [f"<qty>{number}</qty>" for number in range(1, 6000)]
    begin(broker, *bodies, "<qty>0</qty>", type="t")
    assert texts(collect(broker, 6000)) == [*bodies, "ERROR -9615"]


@pytest.mark.settings(validation_timeout="0.01s")
def test_a_schema_that_compiles_too_slowly_is_refused(broker):
    fields = "".join(f'<xs:element name="e{n}" minOccurs="0"/>' for n in range(3000))
    wide = f'<xs:complexType name="w"><xs:sequence>{fields}</xs:sequence></xs:complexType>'
    with pytest.raises(client.InvalidArgument, match="validation_timeout"):
        broker.create_message_type("t", validation="valid_xml", schema=SCHEMA % wide)


def test_a_body_is_checked_anew_after_the_validating_process_failed_on_it(daemon, monkeypatch):
    monkeypatch.setattr("brokerd.runtime.validator._START_AGAIN_AFTER", 0)
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        broker.create_message_type("t", validation="valid_xml", schema=SCHEMA % "")
        daemon.restart()  # so that no process is left
        with monkeypatch.context() as broken:
            broken.setattr("sys.executable", shutil.which("false"))
            do(broker, "post", "shop", "billing", "<qty>1</qty>", type="t")
            (letter,) = eventually(lambda: broker.view("dead_letters"))
        assert "failed 3 times" in letter["reason"]

        def retried():
            for letter in broker.view("dead_letters"):
                broker.retry(letter["id"])
            return texts(take(broker, timeout=0.3))

        assert eventually(retried) == ["<qty>1</qty>"]
