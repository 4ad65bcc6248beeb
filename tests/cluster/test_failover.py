"""What survives the loss of a primary."""

import asyncio
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from uuid import uuid4

import pytest

import bank
from brokerd.throwaway import spare_port
from brokerd_client import BrokerError, ConnectionLost, Worker, connect, connect_async, outbox
from brokerd_client.internal import ask
from support.api import Api
from support.clusters import common_digest, survey
from support.helpers import column, do, drain, eventually, texts
from support.sql_scripts import script, tsql
from support.wire import Wire

TABLES = """
CREATE TABLE t (id int IDENTITY PRIMARY KEY, name nvarchar(20) UNIQUE, tag varbinary(8) UNIQUE)
INSERT t VALUES (N'thé', 0x01), (N'gone', 0x02)
BEGIN TRAN SAVE TRAN s INSERT t VALUES (N'undone', 0x03) ROLLBACK TRAN s DELETE t WHERE id = 2 COMMIT
INSERT t VALUES (N'new', 0x04), (N'THÉ', 0x05)"""


def own_url(node):
    return f"{node.url.split('@')[0]}@127.0.0.1:{node.port}"


def test_all_that_was_acknowledged_outlives_the_primary_s_machine(cluster, broker):
    assert script(
        broker, TABLES, "ALTER TABLE t ADD at datetime2 NOT NULL DEFAULT SYSUTCDATETIME()"
    )[1] == [2627]
    assert script(broker, "CREATE DATABASE gone", "USE gone CREATE TABLE t (n int)")[1] == []
    broker.drop_database("gone")
    broker.create_user("ada", "sesame")
    with broker.transaction(key="once") as tx:
        tx.post("shop", "billing", "with a row")
        tx.tsql("INSERT t (name, tag) VALUES (N'both', 0x06)")
    marker = uuid4()
    with Wire(own_url(cluster.nodes[0])) as wire:
        wire.hello()
        post = {"op": "post", "from_service": "shop", "to_service": "billing", "body": b"prepared"}
        prepare = {"op": "prepare", "marker": marker.bytes, "table": bytes(16)}
        wire.write({"t": "request", "id": 1, "tx": 1, "begin": True, "ops": [post, prepare]})
        assert wire.read()["t"] == "reply"
    rows = tsql(broker, "SELECT * FROM t")
    with pytest.raises(ConnectionLost), broker.transaction() as tx:
        assert texts(tx.receive("billing")) == ["with a row"]
        cluster.nodes[0].destroy()
        tx.post("shop", "billing", "never committed")
    assert tsql(broker, "SELECT * FROM t") == rows and len(rows) == 2
    assert tsql(broker, "INSERT t (name) OUTPUT inserted.id VALUES (N'next')")[0][0] > rows[-1][0]
    with pytest.raises(BrokerError, match="once"), broker.transaction(key="once") as tx:
        tx.post("shop", "billing", "again")
    broker.resolve(marker, commit=True)
    assert texts(drain(broker)) == ["with a row", "prepared"]
    assert "ada" in column(broker, "users", "name")
    cluster.nodes[0].start()  # empty, under its old name
    eventually(lambda: (cluster.nodes[0].data / "tables").exists())
    common_digest(cluster)
    assert [path.name for path in (cluster.nodes[0].data / "tables").glob("*.db")] == ["2.db"]


def test_tokens_keys_and_outcomes_outlive_the_primary_and_a_lease_does_not(make_cluster):
    cluster, addresses = make_cluster(), [("127.0.0.1", spare_port()) for _ in range(2)]
    for node, (host, port) in zip(cluster.nodes, addresses, strict=True):
        node.flags.append(f"--http={host}:{port}")
    cluster.initialise()
    cluster.start()
    with connect(cluster.url) as broker:
        broker.create_service("billing")
        api = Api(addresses[0], broker.create_token("t", user="admin"))
        for body in "ab":
            api("post", body, headers={"Idempotency-Key": body}, source="billing", to="billing")
        done, open_one = (api("receive", queue="billing") for _ in range(2))
        api.end(done)
        cluster.nodes[0].destroy()
        eventually(lambda: "is the primary" in cluster.nodes[1].log.read_text())
        api = Api(addresses[1], api.token)
        assert api("post", "a", headers={"Idempotency-Key": "a"}, source="billing", to="billing")[
            "repeated"
        ]
        assert api.end(done)["repeated"]
        assert api.end(open_one, status=409)["outcome"] == "rolled_back"
        assert texts(drain(broker)) == ["b"]


def test_a_paused_primary_neither_commits_nor_answers_once_it_wakes(cluster, broker):
    old = cluster.nodes[0]
    with Wire(own_url(old)) as reader, Wire(own_url(old)) as writer:
        reader.hello(), writer.hello()
        old.process.send_signal(signal.SIGSTOP)
        do(broker, "post", "shop", "billing", "to the new one")
        stale = {"op": "in_doubt", "table": bytes(16)}
        for wire, op in ((reader, stale), (writer, {"op": "create_queue", "name": "stale"})):
            wire.write({"t": "request", "id": 1, "tx": 1, "begin": True, "ops": [op]})
        old.process.send_signal(signal.SIGCONT)
        for wire in (reader, writer):
            with suppress(OSError):
                assert wire.read() is None
    eventually(lambda: column(broker, "cluster_nodes", "role") == ["standby", "primary"])
    assert "stale" not in column(broker, "service_queues", "name")
    assert "Stepping down: another node has claimed" in old.log.read_text()
    common_digest(cluster)


def test_a_worker_and_an_async_client_ride_out_a_switch_a_kill_and_a_promotion(
    servers, cluster, broker
):
    worker, posted, stop = Worker("billing"), [], threading.Event()
    do(broker, "tsql", "CREATE TABLE billed (n int)")

    @worker.on("DEFAULT")
    def bill(tx, message):
        tx.tsql("INSERT billed VALUES (@n)", n=message.json)

    async def post():
        async with await connect_async(cluster.url) as sender:
            while not stop.is_set():
                with suppress(ConnectionLost):
                    async with sender.transaction() as tx:
                        await tx.post("shop", "billing", str(len(posted)), target_group="all")
                    posted.append(len(posted))
                await asyncio.sleep(0.01)

    def goes_on():
        count = len(posted)
        eventually(lambda: len(posted) > count + 5)

    broker.alter_queue("billing", poison="off")
    with ThreadPoolExecutor(2) as pool:
        working, posting = pool.submit(worker.run, broker), pool.submit(asyncio.run, post())
        try:
            eventually(lambda: not broker.status()["warnings"])
            broker.switch_primary("node-2")
            eventually(lambda: cluster.nodes[1].is_listening)
            goes_on()
            cluster.nodes[1].kill()
            goes_on()
            servers.fail_over()
            goes_on()
        finally:
            stop.set()
            posting.result()
            eventually(lambda: not broker.peek("billing"))
            worker.stop()
            working.result()
    assert [n for (n,) in tsql(broker, "SELECT n FROM billed")] == posted


def test_links_and_an_outbox_go_on_across_a_failover(cluster, broker, open_site, command, tmp_path):
    far = open_site("far", "far").broker
    eventually(lambda: len(broker.view("cluster_nodes")) == 2)
    far.join_link("cluster", broker.invite_link("far", allow=["billing"]), allow=["far"])
    assert far.view("links")[0]["address"].count(",") == 1
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        command("outbox", "init", "--sqlite", tmp_path / "shop.db")
        for turn in ("before", "after"):
            with db:
                outbox(db).post("shop", "billing", f"row {turn}")
            command(
                "--url",
                cluster.url,
                "outbox",
                "run",
                "--sqlite",
                tmp_path / "shop.db",
                "--until-idle",
            )
            do(far, "post", "far", "billing", f"in {turn}")
            do(broker, "post", "shop", "far", f"out {turn}")
            cluster.nodes[0].process.send_signal(signal.SIGSTOP)
    eventually(lambda: len(broker.peek("billing")) == 4 and len(far.peek("far")) == 2)
    assert sorted(texts(drain(broker))) == ["in after", "in before", "row after", "row before"]
    assert texts(drain(far, "far")) == ["out before", "out after"]
    assert column(far, "links", "state") == column(broker, "links", "state") == ["up"]


def test_a_large_body_that_is_killed_midway_is_whole_or_absent(cluster, broker):
    body = bytes(range(256)) * 2**17

    def post():
        with suppress(ConnectionLost):
            do(broker, "post", "shop", "billing", body)
            return [body]
        return []

    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(post)
        while survey(cluster).since_snapshot < 2**21 and not posting.done():
            pass
        cluster.nodes[0].kill()
        posted = posting.result()
    assert [one.body for one in drain(broker)] == posted
    common_digest(cluster)


def test_a_transaction_s_rows_must_fit_in_one_batch(make_cluster):
    cluster = make_cluster("--max-transaction=64KiB", size=1)
    cluster.initialise()
    cluster.start()
    with connect(cluster.url) as broker:
        do(broker, "tsql", "CREATE TABLE t (v varchar(max))")
        with pytest.raises(BrokerError, match="max_transaction"):
            do(broker, "tsql", "INSERT t SELECT REPLICATE('x', 8000) FROM sys.types")
        assert tsql(broker, "INSERT t VALUES ('x') SELECT COUNT(*) FROM t") == [(1,)]
        assert ask(broker, "status")["cluster"]["primary"] == "node-1"


def test_snapshots_trim_the_log_and_a_node_that_was_away_loads_one(make_cluster):
    cluster = make_cluster()
    cluster.nodes[0].module = "support.eager_node"
    cluster.initialise()
    cluster.start()
    away = cluster.nodes[1]
    eventually(lambda: (away.data / "broker.db").exists())
    away.stop()
    with connect(cluster.url) as broker:
        broker.create_service("billing")
        do(broker, "tsql", "CREATE TABLE t (n int)")

        def is_trimmed():
            with broker.transaction() as tx:
                tx.post("billing", "billing", bytes(400_000))
                tx.tsql("INSERT t VALUES (1)")
            drain(broker)
            return cluster.nodes[0].log.read_text().count("Stored a snapshot") > 2

        eventually(is_trimmed)
        eventually(lambda: not survey(cluster).is_uploading)
        away.start()
        eventually(lambda: away.log.read_text().count("Loading the snapshot") > 1)
        count = tsql(broker, "SELECT COUNT(*) FROM t")
        cluster.nodes[0].stop()
        assert tsql(broker, "SELECT COUNT(*) FROM t") == count
    common_digest(cluster)


def test_a_bank_on_a_cluster_keeps_its_total(servers, tmp_path):
    assert bank.run(tmp_path, seconds=1, seed=1, has_cluster=True)[0] > 0
