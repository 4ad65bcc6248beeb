"""The HTTP listener: health, metrics, and who may call the console's API."""

import logging
import socket
import subprocess
import sys

import pytest

from brokerd import daemon as daemons
from brokerd import ports
from brokerd_client import connect
from support.helpers import PATIENCE, begin, dead, do, take
from support.web import ANY_PORT, credentials, fetch, log_in, scrape

ODD_NAME = 'a"b\\c} <i>é'


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(http=ANY_PORT, http_names="mq.example.org")


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def bury(broker, body, target="billing"):
    do(broker, "post", "shop", target, body)
    with broker.transaction() as tx:
        (message,) = tx.receive(target)
        tx.end(message.dialog, error=1, description="refused")


def test_health_follows_the_daemons(daemon, start_daemon):
    assert fetch(daemon.settings.http, "/healthz")[::2] == (200, "ok\n")
    full = start_daemon("full", http=ANY_PORT, disk_reserve="900000GiB")
    assert fetch(full.settings.http, "/healthz").status == 503
    assert scrape(full)["brokerd_healthy",] == 0


def test_metrics_cover_every_database_and_keep_names_as_text(daemon, broker):
    broker.create_database("other")
    with connect(daemon.url, database="other") as other:
        other.create_service(ODD_NAME)
    begin(broker, "a", "b", "c")
    begin(broker, "lost", target="no\u2028where")
    take(broker, top=1)
    daemon.advance(100)
    found = scrape(daemon)
    figures = ("depth", "enqueued_total", "received_total")
    assert [found[f"brokerd_queue_{name}", "master", "billing"] for name in figures] == [2, 3, 1]
    assert found["brokerd_queue_oldest_age_seconds", "master", "billing"] >= 100
    assert found["brokerd_queue_depth", "other", ODD_NAME] == 0
    assert found["brokerd_held_messages", "master", "no\u2028where"] == 1


def test_a_taken_port_stops_the_daemon_only_if_it_was_asked_for(start_daemon, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        monkeypatch.setattr(ports, "DEFAULT_HTTP", address)
        assert start_daemon(http="auto").settings.http == "off"
        assert "Going on without the console" in caplog.text
        with pytest.raises(daemons.DaemonError, match="another address with --http"):
            start_daemon("asked", http=address)
    assert str(start_daemon("free", http="auto").settings.http) == address


def test_http_beyond_loopback_needs_tls(start_daemon):
    with pytest.raises(daemons.DaemonError, match="Pass --http-tls, or --insecure"):
        start_daemon(http="0.0.0.0:0")


def test_a_daemon_starts_without_importing_the_http_server():
    code = (
        "import sys; from brokerd.testing import temporary_broker; import brokerd.cli\n"
        f"with temporary_broker(http={ANY_PORT!r}): print('aiohttp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=PATIENCE) == b"False\n"


def test_the_api_needs_a_login_that_has_not_ended(daemon, broker):
    http = daemon.settings.http
    for path in ("status", "view/services", "peek?queue=shop"):
        assert fetch(http, f"/api/{path}", Authorization="Bearer guess").status == 401
    for path in ("retry", "discard", "kill", "database"):
        assert fetch(http, f"/api/{path}", {"id": 1}).status == 401
    left, idle = log_in(daemon), log_in(daemon)
    assert left("status").json["healthy"]
    left("logout", {})
    assert (left("status").status, idle("status").status) == (401, 200)
    daemon.advance(3600)
    assert idle("status").status == 401


def test_other_sites_are_refused(daemon, broker):
    http, call = daemon.settings.http, log_in(daemon)
    bury(broker, "kept")
    letter = {"id": broker.view("dead_letters")[0]["id"]}
    for origin in ("http://evil.example", "null", f"http://127.0.0.1:{http.port + 1}"):
        assert call("discard", letter, Origin=origin).status == 403
    assert call("discard", letter, Content_Type="text/plain").status == 400
    assert call("discard").status == 405
    assert dead(broker) == ["kept"]
    for path in ("/", "/metrics", "/api/status"):
        for host in ("evil.example", "127.0.0.1.evil.example:4023", "[bad"):
            assert fetch(http, path, Host=host).status == 421
    for host in ("localhost:4023", "[::1]:4023", "MQ.example.org"):
        page = fetch(http, "/", Host=host, Origin=f"https://{host}")
        assert page.status == 200
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "Set-Cookie" not in fetch(http, "/api/login", credentials(daemon)).headers


def test_bad_requests_are_refused_and_leave_no_secret_in_the_log(daemon, broker, caplog):
    caplog.set_level(logging.INFO)
    http, call = daemon.settings.http, log_in(daemon)
    assert fetch(http, "/api/login", credentials(daemon, "admin", "hunter2")).status == 401
    for body in ("[]", "{hunter2", b"\xff", '{"user": "\\ud800", "password": "", "database": ""}'):
        assert fetch(http, "/api/login", body, Content_Type="application/json").status == 400
    assert fetch(http, "/api/login", {"password": "x" * 300_000}).status == 413
    paths = "view/nothing view/services?limit=x view/services?self=1 peek peek?queue=shop&dialog=x"
    assert {call(path).status for path in paths.split()} == {400}
    assert {call("retry", {"id": id}).status for id in ("1", True, -1, 2**70)} == {400}
    assert fetch(http, "/static/..%2Fapi.py").status == 404
    with socket.create_connection(http) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nAuthorization hunter2\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    assert "A login to the console from 127.0.0.1 failed" in caplog.text
    assert "hunter2" not in caplog.text and "Traceback" not in caplog.text


def test_bodies_come_as_short_text(daemon, broker):
    call = log_in(daemon)
    bury(broker, "x" + "é" * 100_000)
    bury(broker, b"\xff\x00\xfe")
    long, binary = (row["message_body"] for row in call("view/dead_letters").json)
    assert (long, binary) == ("x" + "é" * 1023 + "…", "0xff00fe")
    do(broker, "post", "shop", "billing", "first", headers={"n": float("nan"), "b": b"\x01"})
    begin(broker, "second", "third")
    first, second, _ = call("peek?queue=billing").json
    assert first["headers"] == {"n": "NaN", "b": "0x01"}
    own = call(f"peek?queue=billing&dialog={second['dialog']}").json
    assert [message["body"] for message in own] == ["second", "third"]
    assert call(f"peek?queue=shop&dialog={second['dialog']}").json == []


def test_a_user_can_do_in_the_console_only_what_it_was_granted(daemon, broker):
    broker.create_service("payroll")
    broker.create_database("other")
    broker.create_user("ada@shop", "p@ss:/w?rd")
    broker.grant("connect", to="ada@shop")
    broker.grant("receive", to="ada@shop", queue="billing")
    bury(broker, "salary", "payroll")
    begin(broker, "order")
    call = log_in(daemon, "ada@shop", "p@ss:/w?rd")
    assert [row["name"] for row in call("view/service_queues").json] == ["billing"]
    assert call("peek?queue=billing").json[0]["body"] == "order"
    assert call("view/dead_letters").json == []
    assert (call("status").status, call("peek?queue=payroll").status) == (403, 403)
    assert call("discard", {"id": broker.view("dead_letters")[0]["id"]}).status != 200
    assert call("database", {"database": "other"}).status != 200
    assert dead(broker) == ["salary"]
    broker.grant("monitor", to="ada@shop")
    assert [row["message_body"] for row in call("view/dead_letters").json] == [None]
    broker.revoke("receive", to="ada@shop", queue="billing")
    assert call("peek?queue=billing").status == 403
    daemon.advance(60)
    assert call("status").status == 200
    broker.alter_user("ada@shop", "another")
    daemon.advance(60)
    assert call("status").status == 401


def test_the_console_reaches_a_daemon_that_has_tls(start_daemon):
    daemon = start_daemon(http=ANY_PORT, tls=True)
    assert log_in(daemon)("status").json["database"] == "master"
