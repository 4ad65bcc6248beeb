"""Transfers between accounts on two linked daemons, while every process is killed and paused.

A transfer debits one account and posts the credit in one transaction. Whatever happens, the money
must add up, and each credit must be applied once and in order.

The east bank can be a cluster. Its nodes are then also cut off and lose their directories, and
PostgreSQL fails over.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from brokerd.bench.clusters import ChildCluster
from brokerd.bench.postgres import replicated_postgres
from brokerd.cli.common import POSITIVE, clean_up_on_sigterm
from brokerd.store.check import find_faults
from brokerd.throwaway import ChildDaemon
from brokerd_client import BrokerError, connect
from support.clusters import common_digest, let_nodes_import_support
from support.helpers import do, eventually
from support.proxy import Proxy

BANKS = ("east", "west")
ACCOUNTS = [f"account {number}" for number in range(6)]
OPENING_BALANCE = 1000
_NOTED_EVERY = 5  # credits, of which one also gets a row
_FLAGS = "--link-retry-time 0.2 --link-timeout 1 --client-timeout 1".split()


def transfer(tx, bank):
    source, target, amount = *random.choices(ACCOUNTS, k=2), random.randint(1, 50)
    other = random.choice(BANKS)
    account = tx.get_state(source, service=bank)
    number = account["sent"][f"{other}/{target}"] = account["sent"].get(f"{other}/{target}", 0) + 1
    account["balance"] -= amount
    tx.set_state(source, account, service=bank)
    tx.post(bank, other, [f"{bank}/{source}", number, amount], target_group=target)


def credit(tx, bank):
    for message in tx.receive(bank, timeout=0.2):
        source, number, amount = message.json
        account = tx.get_state(message.group)
        account["balance"] += amount
        account["out of turn"] += number != account["got"].get(source, 0) + 1
        account["got"][source] = number
        tx.set_state(message.group, account)
        if number % _NOTED_EVERY == 0:
            tx.tsql(
                "INSERT Ledger VALUES (@route, @n)",
                route=f"{source} {message.group_name}",
                n=number,
            )


def work(role, url, bank):
    while True:
        with suppress(BrokerError), connect(url) as broker:
            while True:
                with broker.transaction() as tx:
                    {"transfer": transfer, "credit": credit}[role](tx, bank)
                time.sleep(0.002 * (role == "transfer"))
        time.sleep(0.05)


class Client:
    def __init__(self, *arguments):
        self._command = [sys.executable, __file__, "--work", *arguments]

    def start(self):
        self.process = subprocess.Popen(self._command)

    def kill(self):
        self.process.kill()
        self.process.wait()


class FailingCluster:
    """Three nodes, each of which reaches PostgreSQL's servers through proxies of its own."""

    def __init__(self, stack, directory):
        let_nodes_import_support()
        self.servers = stack.enter_context(replicated_postgres())
        self.cluster = ChildCluster(
            directory, self.servers.url, "--failover-timeout=1", *_FLAGS, size=3
        )
        self.proxies, self.faults = {}, Counter()
        for node in self.cluster.nodes:
            pair = self.servers.primary, self.servers.replica
            self.proxies[node] = [stack.enter_context(Proxy(server.port)) for server in pair]
            hosts = ",".join(f"127.0.0.1:{proxy.port}" for proxy in self.proxies[node])
            node.flags.append(f"--cluster=postgresql://brokerd@{hosts}/postgres")
            node.module = "support.eager_node"
        stack.callback(self.cluster.kill)
        self.cluster.initialise()
        self.cluster.start()
        self.url = self.cluster.url

    def disturb(self, chance):
        """The first ones are one of each kind."""
        kinds = "kill", "pause", "partition", "deleted directory", "promotion"
        done = self.faults.total()
        kind = kinds[done] if done < len(kinds) else chance.choices(kinds, [4, 4, 4, 3, 1])[0]
        primary = self.cluster.primary()
        node = primary if chance.random() < 0.7 else chance.choice(self.cluster.nodes)
        self.faults[kind] += 1
        if kind == "promotion":
            self.servers.fail_over()
        elif kind == "partition":
            for proxy in self.proxies[node]:
                proxy.stall()
            time.sleep(chance.choice([0.3, 2]))
            for proxy in self.proxies[node]:
                proxy.resume()  # so what was held up arrives late
        elif kind == "pause":
            _pause(node, chance.choice([0.3, 2]))
        else:
            node.destroy() if kind == "deleted directory" else node.kill()
            node.start()
        self.cluster.primary()
        time.sleep(0.5)

    def compare(self):
        """Each node first comes close to the log's end, since trimming may have passed it by."""
        with connect(self.url) as broker:

            def positions():
                return [node["log_position"] for node in broker.view("cluster_nodes")]

            reached = max(positions())
            eventually(lambda: min(positions()) > reached)
        return common_digest(self.cluster)


def run(directory, seconds, seed, has_cluster=False):
    """Returns the number of transfers, and of faults. With a cluster, also says what it met."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        daemons, brokers, urls = {}, {}, {}
        for bank in BANKS:
            (directory / bank).mkdir()
            if has_cluster and bank == "east":
                east = FailingCluster(stack, directory / bank)
            else:
                daemons[bank] = _start(
                    stack, ChildDaemon(directory / bank, "--link", "127.0.0.1:0", *_FLAGS)
                )
            urls[bank] = (daemons.get(bank) or east).url
            brokers[bank] = stack.enter_context(connect(urls[bank]))
            _open_accounts(brokers[bank], bank)
        if has_cluster:
            eventually(lambda: len(brokers["east"].view("cluster_nodes")) == 3)
        token = brokers["east"].invite_link("west", allow=["east"])
        brokers["west"].join_link("east", token, allow=["west"])
        tellers, clerks = (
            [_start(stack, Client(role, urls[bank], bank)) for bank in BANKS * 2]
            for role in ("transfer", "credit")
        )
        faults, deadline = 0, time.monotonic() + seconds
        while time.monotonic() < deadline or (has_cluster and len(east.faults) < 5):
            time.sleep(chance.uniform(0.1, 0.6))
            if has_cluster and chance.random() < 0.5:
                east.disturb(chance)
            else:
                _disturb(chance, chance.choice([*daemons.values()] * 4 + tellers + clerks))
            faults += 1
        for teller in tellers:
            teller.kill()
        transfers = _audit(brokers)
        if has_cluster:
            position, digest = east.compare()
            click.echo(f"The cluster's faults: {dict(east.faults)}.")
            click.echo(
                f"At position {position.number}, all its nodes hold equal data: {digest[:16]}."
            )
    for daemon in daemons.values():
        assert find_faults(daemon.data / "broker.db") == []
    return transfers, faults


def _start(stack, process):
    process.start()
    stack.callback(process.kill)
    return process


def _open_accounts(broker, bank):
    broker.create_service(bank)
    broker.alter_queue(bank, poison="off")  # the kills are no fault of the messages
    with broker.transaction() as tx:
        for name in ACCOUNTS:
            account = {"balance": OPENING_BALANCE, "sent": {}, "got": {}, "out of turn": 0}
            tx.set_state(name, account, service=bank)
        tx.tsql("CREATE TABLE Ledger (Route varchar(50), Number int, PRIMARY KEY (Route, Number))")


def _disturb(chance, victim):
    if chance.random() < 0.3:
        _pause(victim, chance.choice([0.2, 1.5]))  # the longer one is past the time-outs
    else:
        victim.kill()
        victim.start()


def _pause(victim, seconds):
    victim.process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    victim.process.send_signal(signal.SIGCONT)


def _audit(brokers):
    def is_busy(broker):
        status = broker.status()
        return status["transmission_queue"] or status["queues"][0]["depth"]

    deadline, quiet = time.monotonic() + 90, 0
    while quiet < 3:
        assert time.monotonic() < deadline, "the transfers never finished"
        quiet = 0 if any(map(is_busy, brokers.values())) else quiet + 1
        time.sleep(0.05)
    accounts = {}
    for bank, broker in brokers.items():
        assert broker.view("dead_letters") == []
        for name in ACCOUNTS:
            with broker.transaction() as tx:
                accounts[f"{bank}/{name}"] = tx.get_state(name, service=bank)
    assert sum(one["balance"] for one in accounts.values()) == OPENING_BALANCE * len(accounts)
    sent = {(a, b): count for a, one in accounts.items() for b, count in one["sent"].items()}
    got = {(a, b): count for b, one in accounts.items() for a, count in one["got"].items()}
    assert sent == got and not any(one["out of turn"] for one in accounts.values())
    rows = sum(do(one, "tsql", "SELECT COUNT(*) n FROM Ledger")[0]["n"] for one in brokers.values())
    assert rows == sum(count // _NOTED_EVERY for count in got.values())
    return sum(sent.values())


@click.command()
@click.option("--seconds", type=POSITIVE, default=600, show_default=True)
@click.option("--seed", type=int, default=1, help="Chooses the faults.")
@click.option(
    "--cluster/--no-cluster", default=True, help="The east bank is one. It needs PostgreSQL."
)
@click.option("--work", "job", nargs=3, hidden=True)
def main(seconds, seed, cluster, job):
    if job:
        work(*job)
    clean_up_on_sigterm()
    with tempfile.TemporaryDirectory() as directory:
        transfers, faults = run(Path(directory), seconds, seed, cluster)
    click.echo(f"{transfers} transfers were each applied once, through {faults} faults.")


if __name__ == "__main__":
    main()
