"""Making a cluster, watching it, upgrading it and leaving it."""

import lzma
import os
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPSConnection

import psycopg
import pytest

import record_cluster
from brokerd.bench.postgres import find_programs
from brokerd.cluster import log
from brokerd.security import certificate
from brokerd.store import schema
from brokerd.throwaway import ChildDaemon, ChildFailed, spare_port
from brokerd_client import ConnectionLost, connect
from record_formats import FOLDER
from reference import ROOT
from support import drivers
from support.clusters import survey
from support.helpers import PATIENCE, column, do, drain, eventually, take, texts
from support.sql_scripts import tsql
from support.web import fetch


def place(cluster):
    return cluster.postgres, f"--key={cluster.key}", f"--cluster-name={cluster.name}"


def alone(node):
    return ChildDaemon(node.data.parent)


def run_sql(servers, text):
    with psycopg.connect(servers.primary.dsn, autocommit=True) as db:
        db.execute(text)


def test_a_daemon_becomes_a_cluster_and_a_daemon_again(servers, make_cluster, command, tmp_path):
    cluster = make_cluster()
    first, second = cluster.nodes
    init = "cluster", "init", *place(cluster), "--data"
    (single := alone(first)).start()
    try:
        with connect(single.url) as broker:
            broker.create_service("billing")
            do(broker, "post", "billing", "billing", "before")
            do(broker, "tsql", "CREATE TABLE t (n int) INSERT t VALUES (1)")
        assert "single daemon" in command("--url", single.url, "cluster", "status", status=1)
        assert "in use" in command(*init, first.data, status=1)
    finally:
        single.kill()
    with pytest.raises(ChildFailed, match="key file"):
        first.start()
    run_sql(servers, "CREATE ROLE guest LOGIN")
    as_guest = [str(one).replace("brokerd@", "guest@") for one in init]
    assert "Grant its user CREATE" in command(*as_guest, first.data, status=1)
    command(*init, first.data)
    assert cluster.key.stat().st_mode & 0o077 == 0
    assert "already" in command(*init, first.data, status=1)
    assert "--force" in command(*init, tmp_path / "other", status=1)
    with pytest.raises(ChildFailed, match="belongs to a cluster"):
        single.start()
    cluster.key.write_text(f"\n{cluster.key.read_text()}\r\n", "utf-16")
    cluster.start()
    on_standby = "--url", second.url
    with connect(second.url) as broker:
        eventually(lambda: not broker.status()["warnings"])
        assert "node-1, node-2" in command(*on_standby, "cluster", "switch", "node-3", status=1)
        command(*on_standby, "cluster", "switch", "node-2")
        assert "The primary is node-2." in command(*on_standby, "cluster", "status")
        assert str(first.port) in command(*on_standby, "user", "create", "ada")
        do(broker, "post", "billing", "billing", "within")
        do(broker, "tsql", "INSERT t VALUES (2)")
        command(*on_standby, "backup", tmp_path / "backup.zip")
    assert "is sound" in command("check", "--data", first.data)
    assert (first.stop(), second.stop()) == (0, 0)
    asking = "cluster", "status", f"--cluster={cluster.postgres}", f"--cluster-name={cluster.name}"
    assert "has no data" in command(*init, tmp_path / "typo", "--force", status=1)
    assert "catches up" in command(*init, first.data, "--force", status=1)
    command("cluster", "leave", *place(cluster), "--data", first.data)
    assert "halted: One of its directories has left" in command(*asking, status=1)
    with pytest.raises(ChildFailed, match="halted"):
        second.start()
    command("restore", tmp_path / "backup.zip", "--data", second.data, "--force")
    for single in map(alone, cluster.nodes):
        single.start()
        try:
            with connect(single.url) as broker:
                assert texts(drain(broker)) == ["before", "within"]
                assert tsql(broker, "SELECT SUM(n) FROM t") == [(3,)]
        finally:
            single.kill()


def test_a_node_that_does_not_fit_is_refused_with_the_cure(make_cluster, tmp_path, command):
    cluster = make_cluster(size=1)
    (node,), flags = cluster.nodes, cluster.nodes[0].flags
    cluster.initialise()
    (tmp_path / "wrong.key").write_text(cluster.key.read_text()[:-9] + "AAAAAAAA")
    for wrong, said in {
        f"--cluster-key={tmp_path / 'wrong.key'}": "not this cluster's",
        f"--cluster-key={node.log}": "not a cluster's key",
        "--cluster-name=other": "no cluster named 'other'",
        f"--cluster={cluster.postgres.replace('brokerd@', 'nobody:sesame@')}": "cannot be used",
        "--tls-names=elsewhere": "tls",
    }.items():
        node.flags = [*flags, wrong]
        with pytest.raises(ChildFailed, match=said):
            node.start()
    assert "sesame" not in node.log.read_text()
    assert "only a node" in command("serve", "--data", tmp_path / "x", "--node-name=x", status=1)


def test_a_log_that_has_lost_records_halts_the_nodes_until_it_is_made_anew(
    servers, cluster, broker, command
):
    first, second = cluster.nodes
    second.stop()
    do(broker, "post", "shop", "billing", "kept")
    run_sql(servers, f"DELETE FROM {cluster.name}.log WHERE position > 2")
    assert (
        first.process.wait(PATIENCE) == 1 and "PostgreSQL has lost records" in first.log.read_text()
    )
    command("cluster", "init", *place(cluster), "--data", first.data, "--force")
    with pytest.raises(ChildFailed, match="another cluster"):
        second.start()
    shutil.rmtree(second.data)
    second.start()
    assert texts(drain(broker)) == ["kept"]


def test_a_rolling_upgrade_leaves_an_older_node_behind_until_its_turn(cluster, broker):
    old, new = cluster.nodes
    new.stop()
    new.module = "support.newer_node"
    new.start()
    do(broker, "post", "shop", "billing", "by the old")
    eventually(lambda: not broker.status()["warnings"])
    broker.switch_primary("node-2")
    eventually(lambda: "Upgrade it" in " ".join(broker.status()["warnings"]))
    do(broker, "post", "shop", "billing", "by the new")
    new.stop()
    old.stop()
    assert old.log.read_text().count("Taking over") == 1
    old.module = "support.newer_node"
    old.start()
    assert texts(drain(broker)) == ["by the old", "by the new"]


def test_new_secrets_reach_every_node(cluster, broker, command):
    command("cluster", "rotate", *place(cluster), "--certificate", "--tls-names=balancer")
    command("cluster", "rotate", *place(cluster), "--certificate", "--admin-secret")
    files = [node.data / "admin.url" for node in cluster.nodes]
    eventually(lambda: all(cluster.url.split("@")[0] not in file.read_text() for file in files))
    for file in files:
        with connect(file.read_text()) as again:
            assert "shop" in column(again, "services", "name")
        assert "balancer" in certificate.names_in(file.with_name("server.pem").read_text())


def test_a_daemon_of_the_first_release_links_to_a_cluster(cluster, broker, released_daemon):
    with connect(released_daemon.url) as old:
        old.create_service("office")
        token = broker.invite_link(
            "old", allow=["billing"], address=f"127.0.0.1:{cluster.nodes[0].link_port}"
        )
        old.join_link("new", token)
        do(old, "post", "office", "billing", "across")
        assert texts(take(broker, timeout=PATIENCE)) == ["across"]


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("cluster-*.sql.xz")), ids=lambda path: path.name
)
def test_a_recorded_log_is_served(servers, make_cluster, path):
    assert (FOLDER / f"cluster-{len(schema.MIGRATIONS)}.sql.xz").exists()
    assert len(schema.MIGRATIONS) - 1 <= log.FORMAT, "a new format of the store is one of the log"
    run_sql(servers, f"DROP SCHEMA IF EXISTS {record_cluster.NAME} CASCADE")
    psql = [find_programs() / "psql", "-X", "-v", "ON_ERROR_STOP=1", servers.primary.dsn]
    subprocess.run(psql, input=lzma.decompress(path.read_bytes()), check=True, capture_output=True)
    cluster = make_cluster(f"--cluster-name={record_cluster.NAME}", size=1)
    cluster.key.write_text(record_cluster.KEY)
    cluster.start()
    with connect(cluster.url) as broker:
        assert [one.body for one in drain(broker)] == record_cluster.BODIES
        assert tsql(broker, "SELECT name FROM t WHERE name = 'THÉ'") == [("thé",)]


@pytest.mark.skipif(
    not shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin"), reason="needs HAProxy"
)
def test_haproxy_leads_a_client_and_a_driver_to_the_primary(make_cluster):
    ports = {name: spare_port() for name in ("CLIENT", "LINK", "HTTP", "TDS")}
    hosts = {"NODE_1": "127.0.0.2", "NODE_2": "127.0.0.3"}
    cluster, flags = make_cluster("--http-tls"), {"CLIENT": "listen"}
    for node, host in zip(cluster.nodes, hosts.values(), strict=True):
        node.flags += [f"--{flags.get(name, name.lower())}={host}:{n}" for name, n in ports.items()]
    cluster.initialise()
    environment = os.environ | hosts | {f"{name}_PORT": str(n) for name, n in ports.items()}
    environment |= {"BIND": "127.0.0.1", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    first, second = cluster.nodes
    first.start()
    eventually(lambda: "is the primary" in first.log.read_text())
    second.start()
    trusting = ssl.create_default_context(cafile=first.data / "server.crt")
    trusting.check_hostname = False

    def get(host, path):
        connection = HTTPSConnection(host, ports["HTTP"], timeout=PATIENCE, context=trusting)
        connection.request("GET", path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    assert [get(host, "/primary")[0] for host in hosts.values()] == [200, 503]
    assert [get(host, "/healthz")[0] for host in hosts.values()] == [200, 200]
    assert (
        f'brokerd_cluster_primary{{cluster="{cluster.name}"}} 0' in get("127.0.0.3", "/metrics")[1]
    )
    url = f"{first.url.split('@')[0]}@127.0.0.1:{ports['CLIENT']}"
    login = "pytds", ports["TDS"], "admin", drivers.secret_of(first)

    def is_served():
        with suppress(OSError, ConnectionLost):
            return [get("127.0.0.1", "/primary")[0] for _ in range(4)] == [200] * 4

    command = ["haproxy", "-db", "-f", ROOT / "deploy/cluster/haproxy.cfg"]
    with subprocess.Popen(command, env=environment) as balancer:
        try:
            eventually(is_served)
            with connect(url) as broker:
                drivers.Driver(*login).run("CREATE TABLE t (n int) INSERT t VALUES (7)")
                first.destroy()
                assert tsql(broker, "SELECT n FROM t") == [(7,)]
                assert drivers.Driver(*login).value("SELECT n FROM t") == 7
        finally:
            balancer.kill()


def test_a_standby_without_its_log_is_unhealthy_and_waits(make_cluster):
    address = "127.0.0.1", spare_port()
    cluster = make_cluster(f"--http=127.0.0.1:{address[1]}", size=1)
    cluster.initialise()
    (node,) = cluster.nodes
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        node.flags.append(f"--cluster=postgresql://127.0.0.1:{reserved.getsockname()[1]}/x")
        with ThreadPoolExecutor(1) as pool:
            starting = pool.submit(node.start)
            eventually(lambda: node.log.exists() and "unavailable" in node.log.read_text())
            assert [fetch(address, path).status for path in ("/healthz", "/primary")] == [503, 503]
            assert not node.is_listening and node.stop() == 0
            assert isinstance(starting.exception(), ChildFailed)
    assert survey(cluster).head.number == 2


def test_a_node_that_cannot_claim_says_why_and_one_that_meets_a_gap_stops(servers, make_cluster):
    cluster = make_cluster("--failover-timeout=1")
    first, second = cluster.nodes
    cluster.initialise()
    servers.replica.crash()
    try:
        first.start()
        eventually(lambda: "replica" in str([one.problem for one, _ in survey(cluster).nodes]))
    finally:
        servers.replica.start()
    eventually(lambda: first.is_listening and survey(cluster).nodes[0][0].problem is None)
    run_sql(servers, f"DELETE FROM {cluster.name}.log WHERE position = 2")
    with suppress(ChildFailed):
        second.start()
    assert second.process.wait(PATIENCE) == 1 and "deleted records" in second.log.read_text()


def test_the_demo_bills_every_order_once(servers, command):
    said = command("demo", "--cluster", "--orders", "2")
    assert "node-2 has taken over" in said and "exactly once: 2 orders" in said
