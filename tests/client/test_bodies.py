"""Dataclasses, pydantic models and rich dicts as bodies."""

import enum
import sys
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest
from pydantic import AliasPath, BaseModel, ConfigDict, Field, SecretStr, field_serializer
from pydantic.alias_generators import to_camel

from brokerd.testing import temporary_broker
from brokerd_client import BodyMismatch, InvalidArgument, Worker

ID = UUID(int=7)
NOON = datetime(2026, 1, 2, 12, 0, 0, 123456, UTC)
LONG = Decimal("12345678901234567890.123456789012345678900")


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    weight: float | None = None


@dataclass
class OrderPlaced:
    id: UUID
    at: datetime
    lines: list[Line] = field(default_factory=list)


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True)
    order_id: UUID
    net_total: Decimal
    notes: Any = None


class Lopsided(BaseModel):
    written: int = Field(0, serialization_alias="out")
    read: int = Field(0, validation_alias=AliasPath("in", 0))
    both: int = Field(0, alias="Both")


class Login(BaseModel):
    password: SecretStr


class OpenLogin(Login):
    @field_serializer("password")
    def reveal(self, password):
        return password.get_secret_value()


@pytest.fixture(scope="module")
def shop():
    with temporary_broker() as broker:
        broker.create_service("shop")
        yield broker


@pytest.fixture
def carry(shop):
    def carry(body, **options):
        with shop.transaction() as tx:
            tx.post("shop", "shop", body, **options)
        with shop.transaction() as tx:
            (message,) = tx.receive("shop")
        return message

    return carry


def test_every_way_to_send_names_the_type_after_the_class(broker):
    order = OrderPlaced(ID, NOON, [Line(LONG)])
    broker.create_topic("news")
    broker.subscribe("news", "billing")
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing")
        for body in (order, order, Line(LONG), b"plain"):
            tx.send(dialog, body)
        tx.post("shop", "billing", order)
        tx.publish("shop", "news", order)
    with broker.transaction() as tx:
        messages = tx.receive("billing", groups=3)
        tx.reply(messages[0], Line(LONG))
    names = ["OrderPlaced", "OrderPlaced", "Line", "DEFAULT", "OrderPlaced", "OrderPlaced"]
    assert [message.type for message in messages] == names
    assert [m.read(OrderPlaced) for m in messages if m.type == "OrderPlaced"] == [order] * 4
    assert [(m.type, m.read(Line)) for m in broker.peek("shop")] == [("Line", Line(LONG))]


@pytest.mark.parametrize("name", ["DEFAULT", "order.v2"])
def test_a_type_that_is_passed_wins(carry, name):
    assert carry(Line(LONG), type=name).type == name


def test_a_dataclass_that_is_also_a_dict_goes_as_a_dict(carry):
    body = make_dataclass("Both", [], bases=(dict,))()
    body["a"] = 1
    message = carry(body)
    assert (message.type, message.value) == ("DEFAULT", {"a": 1})


def test_a_dict_may_hold_rich_values_and_keys(carry):
    body = {"id": ID, "at": NOON, "lines": [Line(LONG)], date(2026, 1, 2): {ID: Colour.RED}}
    message = carry(body)
    assert message.value == {
        "id": str(ID),
        "at": "2026-01-02T12:00:00.123456+00:00",
        "lines": [{"price": str(LONG), "weight": None}],
        "2026-01-02": {str(ID): "red"},
    }
    assert message.read(OrderPlaced) == OrderPlaced(ID, NOON, [Line(LONG)])


@pytest.mark.parametrize("digits", [str(LONG), "19.90", "0.1", "1E+400", "7"])
def test_a_decimal_keeps_its_digits_also_as_a_json_number(carry, digits):
    assert str(carry(Line(Decimal(digits))).read(Line).price) == digits
    line = carry(f'{{"price": {digits}, "weight": 1.50}}').read(Line)
    assert (str(line.price), line.weight) == (digits, 1.5)
    order = carry(f'{{"orderId": "{ID}", "netTotal": {digits}, "notes": 1.50}}').read(Camel)
    assert (str(order.net_total), order.order_id, order.notes) == (digits, ID, 1.5)


def test_aliases_come_back(carry):
    camel = Camel(orderId=ID, netTotal=LONG)
    message = carry(camel)
    assert (list(message.json), message.read(Camel)) == (["orderId", "netTotal", "notes"], camel)
    lopsided = Lopsided.model_validate({"written": 1, "in": [2], "Both": 3})
    assert carry(lopsided).read(Lopsided) == lopsided


def test_a_field_of_a_near_type_is_converted(carry):
    assert carry(Line(5)).read(Line) == Line(Decimal(5))
    assert carry(OpenLogin(password="x")).read(Login).password.get_secret_value() == "x"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (Line("five"), "does not fit Line: price: Input should be a valid decimal"),
        (Line(LONG, float("nan")), "Out of range float"),
        ({"total": Decimal("NaN")}, "not a finite number"),
        ({"tags": {1}}, "it holds a set"),
        ({(1, 2): 3}, "keys must be"),
        (Line, "not the class Line itself"),
        (Login(password="x"), "would send as asterisks"),
        (make_dataclass("Odd", [("a", type(sys))])(sys), "pydantic cannot convert Odd"),
        (make_dataclass("Vague", [("a", "Missing")])(1), "cannot convert Vague.*Missing"),
    ],
)
def test_a_body_that_could_not_be_read_back_is_refused(carry, body, words):
    with pytest.raises(InvalidArgument, match=words):
        carry(body)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"id": "private", "lines": [{}]}, "id: .*; at: Field required; lines.0.price: Field"),
        ("private", "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        (b"\xff\xff\xff", "not text"),
    ],
    ids=range(4),
)
def test_a_body_that_does_not_fit_names_its_fields_but_not_their_values(carry, body, words):
    with pytest.raises(BodyMismatch, match=words) as caught:
        carry(body).read(OrderPlaced)
    assert "private" not in str(caught.value)


def test_without_pydantic_dicts_work_and_a_class_names_the_cure(carry, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    assert carry({"id": ID}).value == {"id": str(ID)}
    with pytest.raises(InvalidArgument, match="pip install --upgrade pydantic"):
        carry(make_dataclass("New", [])())


def test_a_handler_of_a_class_gets_an_instance_and_a_misfit_fails_alone(shop):
    broker = shop
    broker.create_service("billing")
    worker, seen, placed = Worker("billing"), [], OrderPlaced(ID, NOON, [Line(LONG)])
    worker.on(OrderPlaced)(lambda tx, message: seen.append(message.value))
    with broker.transaction() as tx:
        tx.post("shop", "billing", {"id": "seven"}, type="OrderPlaced")
        tx.post("shop", "billing", placed)
    worker.run(broker, until_idle=True)
    assert seen == [placed]
    for taken in (OrderPlaced, "OrderPlaced", dict):
        with pytest.raises(InvalidArgument, match="once for each type"):
            worker.on(taken)
