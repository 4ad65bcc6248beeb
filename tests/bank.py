"""Transfers between accounts on two linked daemons, while every process is killed and paused.

A transfer debits one account and posts the credit in one transaction. Whatever happens, the money
must add up, and each credit must be applied once and in order.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from brokerd.cli.common import POSITIVE, clean_up_on_sigterm
from brokerd.store.check import find_faults
from brokerd.throwaway import ChildDaemon
from brokerd_client import BrokerError, connect

BANKS = ("east", "west")
ACCOUNTS = [f"account {number}" for number in range(6)]
OPENING_BALANCE = 1000
_FLAGS = "--link 127.0.0.1:0 --link-retry-time 0.2 --link-timeout 1 --client-timeout 1".split()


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


def run(directory, seconds, seed):
    chance = random.Random(seed)
    with ExitStack() as stack:
        daemons, brokers = {}, {}
        for bank in BANKS:
            (directory / bank).mkdir()
            daemons[bank] = _start(stack, ChildDaemon(directory / bank, *_FLAGS))
            brokers[bank] = stack.enter_context(connect(daemons[bank].url))
            _open_accounts(brokers[bank], bank)
        token = brokers["east"].invite_link("west", allow=["east"])
        brokers["west"].join_link("east", token, allow=["west"])
        tellers, clerks = (
            [_start(stack, Client(role, daemons[bank].url, bank)) for bank in BANKS * 2]
            for role in ("transfer", "credit")
        )
        faults, deadline = 0, time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(chance.uniform(0.1, 0.6))
            _disturb(chance, chance.choice([*daemons.values()] * 4 + tellers + clerks))
            faults += 1
        for teller in tellers:
            teller.kill()
        transfers = _audit(brokers)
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


def _disturb(chance, victim):
    if chance.random() < 0.3:
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(chance.choice([0.2, 1.5]))  # the longer one is past the time-outs
        victim.process.send_signal(signal.SIGCONT)
    else:
        victim.kill()
        victim.start()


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
    return sum(sent.values())


@click.command()
@click.option("--seconds", type=POSITIVE, default=600, show_default=True)
@click.option("--seed", type=int, default=1, help="Chooses the faults.")
@click.option("--work", "job", nargs=3, hidden=True)
def main(seconds, seed, job):
    if job:
        work(*job)
    clean_up_on_sigterm()
    with tempfile.TemporaryDirectory() as directory:
        transfers, faults = run(Path(directory), seconds, seed)
    click.echo(f"{transfers} transfers were each applied once, through {faults} kills and pauses.")


if __name__ == "__main__":
    main()
