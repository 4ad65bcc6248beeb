"""The HTTP API."""

import base64
import gzip
import re
import socket
from contextlib import suppress
from http.client import HTTPException

import pytest
from openapi_spec_validator import validate

from brokerd import descriptors
from brokerd.throwaway import ChildDaemon, spare_port
from brokerd_client import TooManyConnections, connect
from support.api import Api
from support.audit import audit
from support.helpers import (
    PATIENCE,
    await_readers,
    begin,
    column,
    dead,
    do,
    drain,
    eventually,
    in_thread,
    take,
    texts,
)
from support.web import ANY_PORT, fetch

ORDER = {"source": "shop", "to": "billing"}
KEY = {"Idempotency-Key": "order-1"}


@pytest.fixture
def daemon(request, start_daemon):
    mark = request.node.get_closest_marker("settings")
    return start_daemon(http=ANY_PORT, **(mark.kwargs if mark else {}))


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture
def api(daemon, broker):
    return Api(daemon.settings.http, broker.create_token("test", user="admin"))


def bodies(leased):
    return [message["body"] for message in leased["messages"]]


def start_call(api, path):
    raw = socket.create_connection(api.address)
    raw.sendall(
        f"POST /v1/{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.token}\r\n\r\n".encode()
    )
    return raw


def test_the_document_is_valid_and_every_call_in_it_needs_a_token(api):
    validate(api.document)
    assert len(api.document["paths"]) == 7
    for path in api.document["paths"]:
        for wrong in ({}, {"Authorization": "Bearer guess"}, {"Authorization": "Basic !"}):
            assert fetch(api.address, path.replace("{id}", "0"), "", **wrong).status == 401
    assert fetch(api.address, "/openapi.json", Host="hooks.example.org").status == 200


def test_what_is_posted_arrives_as_it_was_sent(daemon, api, broker):
    broker.create_topic("news")
    broker.subscribe("news", "billing")
    options = {"type": "Order", "target_group": "c/7 é", "header": ["a=1", "b=x=y"]}
    assert api("post", {"n": 1}, **ORDER, **options) == {"repeated": False, "warnings": []}
    as_webhook = "Basic " + base64.b64encode(f"any:{api.token}".encode()).decode()
    api(
        "publish",
        b"\xff\x00",
        headers={"Authorization": as_webhook, "Host": "x.example"},
        source="shop",
        topic="news",
    )
    api(
        "post",
        "é".encode("cp1252"),
        headers={"Content-Type": "text/plain; charset=cp1252"},
        **ORDER,
    )
    api("post", "later", delay=100, **ORDER)
    first, second, third = drain(broker)
    assert (first.json, first.type, first.group_name) == ({"n": 1}, "Order", "c/7 é")
    assert (first.headers, second.body, third.text) == ({"a": "1", "b": "x=y"}, b"\xff\x00", "é")
    daemon.advance(200)
    assert texts(drain(broker)) == ["later"]
    assert "Did you mean" in api("post", "x", source="shop", to="biling")["warnings"][0]


@pytest.mark.parametrize(
    ("charset", "content", "text"),
    [
        ("UTF8", "é".encode(), "é"),
        ("us-ascii", b"plain", "plain"),
        ("ISO-8859-1", b"\xe9", "é"),
        ("shift_jis", "注文".encode("shift_jis"), None),
        ("no-such", b"\xff\xfe" + "A".encode("utf-16-le"), None),
        (None, b"\x01\x00\x02\x00", None),
        (None, "é".encode(), "é"),
    ],
)
def test_a_body_comes_as_text_only_if_nothing_is_lost(api, charset, content, text):
    kind = f"text/plain; charset={charset}" if charset else "application/octet-stream"
    api("post", content, headers={"Content-Type": kind}, **ORDER)
    (message,) = api("receive", queue="billing")["messages"]
    assert message["body"] == text
    assert text or base64.b64decode(message["body_base64"]) == content


def test_what_could_not_be_read_exactly_is_refused(api, broker):
    cut = gzip.compress(b"order" * 100)[:-9]
    api("post", cut, 415, {"Content-Encoding": "gzip"}, **ORDER)
    assert "UTF-8" in api("post", "x", 400, target_group=b"\xe9", **ORDER)["error"]
    assert broker.peek("billing") == []


def test_a_key_sends_once_for_each_user_and_one_call(daemon, api, broker):
    racing = [in_thread(api, "post", "once", headers=KEY, **ORDER) for _ in range(8)]
    assert sorted(one.result()["repeated"] for one in racing) == [False] + [True] * 7
    daemon.restart()
    assert api("post", "once", headers=KEY, **ORDER)["repeated"]
    api("post", "other", 422, KEY, **ORDER)
    api("post", "x", 404, {"Idempotency-Key": "2"}, source="none", to="billing")
    assert not api("post", "mended", headers={"Idempotency-Key": "2"}, **ORDER)["repeated"]
    broker.create_user("ada", "lovelace")
    broker.grant("admin", to="ada")
    Api(api.address, broker.create_token("ada", user="ada"))("post", "hers", headers=KEY, **ORDER)
    daemon.advance(25 * 3600)
    api("post", "a day on", headers=KEY, **ORDER)
    assert texts(drain(broker)) == ["once", "mended", "hers", "a day on"]


def test_a_commit_takes_its_replies_posts_and_state_with_it(daemon, api, broker):
    broker.create_service("mail")
    waiting = in_thread(api, "receive", queue="billing", top=5)
    await_readers(broker, "billing", 1)
    dialog = begin(broker, "one", b"\xff\xfe\xfd", target_group="g")
    leased = waiting.result()
    assert (bodies(leased), leased["state"]) == (["one", None], None)
    assert api("receive", queue="billing", wait=0)["lease"] is None
    api.end(leased, status=400, replies=[{"body": "to which?"}])
    work = {
        "replies": [
            {"message": leased["messages"][0]["id"], "json": {"é": 1}, "headers": {"n": 1}}
        ],
        "posts": [{"to": "mail", "body_base64": "aGk="}],
        "state": {"billed": 2},
    }
    assert api.end(leased, **work) == {"outcome": "committed", "repeated": False, "warnings": []}
    daemon.restart()
    assert api.end(leased, **work)["repeated"]
    assert api.end(leased, "rollback", 409)["outcome"] == "committed"
    ((reply,), (mail,)) = drain(broker, "shop"), drain(broker, "mail")
    assert (reply.json, reply.headers, mail.text, mail.from_service) == (
        {"é": 1},
        {"n": 1},
        "hi",
        "billing",
    )
    do(broker, "end", dialog)
    leased = api("receive", queue="billing")
    assert leased["messages"][0]["is_end"] and leased["state"] == {"billed": 2}
    api.end(leased, state=None)
    assert broker.view("conversation_endpoints") == broker.view("conversation_groups") == []
    daemon.advance(25 * 3600)
    api.end(leased, status=410)


def test_a_lease_that_ends_otherwise_returns_its_message_and_never_commits(daemon, api, broker):
    broker.alter_queue("billing", poison="off")
    do(broker, "post", "shop", "billing", "order")
    endings = {
        "expired": lambda leased: api(f"leases/{leased['lease']}/extend", lease=0.001),
        "no stock": lambda leased: api.end(leased, "rollback", reason="no stock"),
        "no topic": lambda leased: api.end(
            leased, status=404, posts=[{"to": "shop"}, {"topic": "x"}]
        ),
        "operator": lambda leased: broker.kill(column(broker, "transactions", "id")[0]),
        "restarted": lambda leased: daemon.restart(),
    }
    for words, end in endings.items():
        end(leased := api("receive", queue="billing"))
        eventually(lambda: not broker.view("transactions"))
        for _ in range(2):
            refusal = api.end(leased, status=409, posts=[{"to": "shop"}])
            assert refusal["outcome"] == "rolled_back"
        assert words in refusal["error"] + broker.peek("billing")[0].last_failure
        assert api.end(leased, "rollback")["repeated"]
        api(f"leases/{leased['lease']}/extend", status=409)
    leased = api("receive", queue="billing")
    assert leased["messages"][0]["attempts"] == 5 and take(broker, "shop") == []
    api.end(leased, "rollback", reject=True, reason="bad order")
    assert dead(broker) == ["order"]


def test_a_long_poll_whose_caller_has_gone_takes_nothing(api, broker):
    with start_call(api, "receive?queue=billing&wait=1000"):
        await_readers(broker, "billing", 1)
    await_readers(broker, "billing", 0)
    do(broker, "post", "shop", "billing", "order")
    assert take(broker)[0].attempts == 1


def test_idle_connections_do_not_push_out_a_long_poll(api, broker, monkeypatch):
    monkeypatch.setattr(descriptors, "_LARGEST_RESERVE", 8)
    waiting = in_thread(api, "receive", queue="billing")
    await_readers(broker, "billing", 1)
    idle = [socket.create_connection(api.address) for _ in range(20)]
    assert fetch(api.address, "/healthz").status == 200
    do(broker, "post", "shop", "billing", "order")
    assert bodies(waiting.result()) == ["order"]
    for one in idle:
        one.close()


def test_a_request_gets_its_reply_again_without_asking_twice(daemon, api, broker):
    asking = in_thread(api, "request", "price?", 503, KEY, **ORDER)
    eventually(lambda: broker.peek("billing"))
    daemon.restart()
    asking.result()
    api.end(api("receive", queue="billing"), replies=[{"body": "42"}])
    for _ in range(2):
        assert api("request", "price?", headers=KEY, **ORDER)["reply"]["body"] == "42"
    assert texts(broker.peek("billing")) == ["END"]
    api.end(api("receive", queue="billing"))
    asking = in_thread(api, "request", "price?", 502, **ORDER)
    api.end(api("receive", queue="billing"), ends=[{"error": 7, "description": "unknown"}])
    assert (asking.result()["code"], asking.result()["description"]) == (7, "unknown")
    assert api("request", "anyone?", 504, timeout=0.05, **ORDER)["name"] == "RequestTimeout"


def test_a_token_has_its_user_s_permissions_until_it_is_revoked(daemon, api, broker):
    broker.create_user("ada", "lovelace")
    broker.grant("connect", to="ada")
    broker.grant("receive", to="ada", queue="billing")
    ada = Api(api.address, broker.create_token("ada", user="ada"))
    brief = Api(api.address, broker.create_token("brief", user="ada", lifetime=60))
    ada("post", "x", 403, **ORDER)
    ada("receive", status=403, queue="shop")
    do(broker, "post", "shop", "billing", "order")
    leased = ada("receive", queue="billing")
    api.end(leased, status=404)
    waiting = in_thread(ada, "receive", status=401, queue="billing")
    await_readers(broker, "billing", 1)
    broker.revoke_token("ada")
    waiting.result()
    ada.end(leased, status=401)
    assert brief.end(leased, status=409)["outcome"] == "rolled_back"
    assert take(broker)[0].attempts == 1
    daemon.advance(61)
    brief("receive", status=401, queue="billing")
    broker.drop_user("ada")
    assert column(broker, "tokens", "name") == ["test"]
    daemon.stop()
    assert api.token.encode() not in (daemon.settings.data / "broker.db").read_bytes()


@pytest.mark.settings(
    max_body=1000, max_state=100, max_open_transactions=2, idle_transaction_timeout=60
)
def test_bad_input_and_limits_are_refused_by_name_and_lose_nothing(api, broker):
    for words, query in {
        "Did you mean 'delay'": {"dely": 1},
        "seconds": {"delay": "nan"},
        "zone": {"at": "2031-01-01T10:00"},
        "NAME=VALUE": {"header": "x"},
        "twice": {"type": ["a", "b"]},
        "UUID": {"broker_instance": "x"},
    }.items():
        assert words in api("post", "x", 400, **ORDER, **query)["error"]
    assert "needs 'to'" in api("post", "x", 400, source="shop")["error"]
    api("post", "x" * 1001, 413, **ORDER)
    api("post", "x", 400, {"Idempotency-Key": "k" * 256}, **ORDER)
    assert (
        "idle_transaction_timeout" in api("receive", status=400, queue="billing", lease=61)["error"]
    )
    for body in "abc":
        api("post", body, **ORDER)
    leased, other = (api("receive", queue="billing") for _ in range(2))
    api("receive", status=429, queue="billing")
    for text in (
        "[]",
        "{",
        '{"state": NaN}',
        '{"state": "\\ud800"}',
        "[" * 5000,
        b"\xff",
        '{"stat": 1}',
        f'{{"state": {"9" * 4000}}}',
    ):
        api(f"leases/{leased['lease']}/commit", text, 400)
    for body in (
        {"state": 2**70},
        {"posts": [{}]},
        {"replies": [{"body": "", "json": 1}]},
        {"ends": 1},
    ):
        api.end(leased, status=400, **body)
    api.end({"lease": "nonsense"}, status=404)
    assert api.end(other, status=413, state="x" * 200)["outcome"] == "rolled_back"
    api.end(leased)
    assert sorted(texts(drain(broker))) == ["b", "c"]


@pytest.mark.settings(max_connections=3)
def test_a_token_takes_a_connection_only_while_it_works_and_is_valid(daemon, api, broker):
    brief = Api(api.address, broker.create_token("brief", user="admin", lifetime=1))
    api("post", "x", **ORDER)
    assert "expired" in brief("receive", status=401, queue="shop", wait=1000)["error"]

    def has_room():
        with suppress(TooManyConnections), connect(daemon.url), connect(daemon.url):
            return True

    eventually(has_room)


def test_a_state_that_json_lacks_fails_its_group_and_no_other(api, broker):
    broker.alter_queue("billing", retry_delay=100)
    do(broker, "set_state", "odd", {b"key": 1}, service="billing")
    for group in ("odd", "plain"):
        api("post", group, target_group=group, **ORDER)
    assert "keys that JSON lacks" in api("receive", status=400, queue="billing")["error"]
    assert bodies(api("receive", queue="billing")) == ["plain"]


@pytest.mark.settings(metrics_token="0123456789abcdef")
def test_the_metrics_can_have_a_token(daemon):
    tokens = "", "Bearer 0123456789abcde", "Bearer é", "bearer 0123456789abcdef"
    statuses = [fetch(daemon.settings.http, "/metrics", Authorization=one).status for one in tokens]
    assert (
        statuses == [401, 401, 401, 200] and fetch(daemon.settings.http, "/healthz").status == 200
    )


def test_callers_that_repeat_handle_each_order_once_through_kills(tmp_path):
    address = "127.0.0.1", spare_port()
    (daemon := ChildDaemon(tmp_path, "--http", "{}:{}".format(*address))).start()
    try:
        with connect(daemon.url) as broker:
            broker.create_service("shop")
            broker.create_service("billing")
            bearer, done = f"Bearer {broker.create_token('t', user='admin')}", []

            def insist(path, body="", **headers):
                def attempt():
                    try:
                        return fetch(address, f"/v1/{path}", body, Authorization=bearer, **headers)
                    except (OSError, HTTPException):
                        return None

                return eventually(attempt)

            def produce():
                for n in range(300):
                    path = f"post?from=shop&to=billing&target_group={n % 3}"
                    assert insist(path, str(n), Idempotency_Key=str(n)).status == 200

            def consume():
                while len(done) < 300:
                    if (leased := insist("receive?queue=billing&wait=0.1").json)["lease"]:
                        work = {
                            "posts": [{"to": "shop", "body": bodies(leased)[0]}],
                            "state": (leased["state"] or 0) + 1,
                        }
                        if (
                            insist(f"leases/{leased['lease']}/commit", work).json["outcome"]
                            == "committed"
                        ):
                            done.append(bodies(leased)[0])

            callers = [in_thread(one) for one in (produce, consume, consume)]
            for count in (40, 150):
                eventually(lambda count=count: len(done) >= count)
                daemon.kill()
                daemon.start()
            for one in callers:
                one.result(PATIENCE)
            assert (
                sorted(done) == sorted(texts(drain(broker, "shop"))) == sorted(map(str, range(300)))
            )
            assert [do(broker, "get_state", n, service="billing") for n in "012"] == [100] * 3
    finally:
        daemon.kill()
    audit(daemon.data)
    assert not re.search("Traceback|brokerd_", daemon.log.read_text())
