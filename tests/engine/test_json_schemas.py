"""Message types with a JSON Schema."""

import socket

import pytest

import brokerd_client as client
from support.helpers import column, do, drain, texts

ORDER = {
    "type": "object",
    "required": ["n"],
    "properties": {"n": {"$ref": "#/$defs/count"}, "price": {"multipleOf": 0.01}},
    "$defs": {"count": {"type": "integer", "minimum": 1}},
}


def test_a_body_is_checked_against_its_schema(broker):
    broker.create_message_type("order", validation="valid_json", schema=ORDER)
    good = ['{"n": 1}', '{"n": 2.0, "price": 0.07}']
    for body in *good, '{"n": 0}', '{"n": 1, "price": 0.001}', "{", '{"n": NaN}':
        do(broker, "post", "shop", "billing", body, type="order")
    do(broker, "post", "shop", "billing", good[0].encode("utf-16"), type="order")
    assert texts(drain(broker)) == [*good, good[0]]
    reasons = column(broker, "dead_letters", "reason")
    assert len(reasons) == 4 and "at $.n, 0 is less than the minimum of 1" in reasons[0]


def test_no_reference_is_fetched(broker, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        here = f"http://127.0.0.1:{server.getsockname()[1]}/schema"
        for schema in (
            {"$ref": here},
            {"items": {"$ref": (tmp_path / "other.json").as_uri()}},
            {"$id": here, "properties": {"a": {"$ref": "beside"}}},
            {"$schema": here},
        ):
            with pytest.raises(client.InvalidArgument, match="not a usable JSON Schema"):
                broker.create_message_type("t", validation="valid_json", schema=schema)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("schema", ["[", "3", '{"type": "thing"}', '{"pattern": "("}'])
def test_a_bad_schema_is_refused(broker, schema):
    with pytest.raises(client.InvalidArgument, match="not a usable JSON Schema"):
        broker.create_message_type("t", validation="valid_json", schema=schema)


def test_a_schema_of_one_language_does_not_pass_for_the_other(broker):
    broker.create_message_type("a", validation="valid_json", schema="{}")
    with pytest.raises(client.InvalidArgument, match="not a usable XML schema"):
        broker.create_message_type("b", validation="valid_xml", schema="{}")


@pytest.mark.settings(validation_timeout="1s")
@pytest.mark.parametrize("schema", [{"pattern": "^(a+)+$"}, {"$ref": "#"}])
def test_a_schema_that_never_ends_fails_only_its_message(broker, schema):
    broker.create_message_type("t", validation="valid_json", schema=schema)
    do(broker, "post", "shop", "billing", f'"{"a" * 50}!"', type="t")
    do(broker, "post", "shop", "billing", "sound")
    assert (texts(drain(broker)), len(broker.view("dead_letters"))) == (["sound"], 1)
