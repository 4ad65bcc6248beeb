"""Bugs to plant, one at a time, to show that the checkers can fail."""

import inspect
import textwrap
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import NamedTuple

RULES = "brokerd.engine.rules"
SQL = "brokerd.sql.session"
#: Rows without their messages, or messages without their rows.
SPLIT = "vanished|times|said to fail|sequence"


class Bug(NamedTuple):
    function: str
    sound: str  # a piece of its source
    faulty: str  # what replaces that
    complaint: str  # a pattern for what the checkers say
    needs: str  # the features and faults that bring it out


BUGS = {
    "reply before sync": Bug(
        "brokerd.runtime.gate:Gate.send",
        "self._changes.newest",
        "self._changes.durable",
        "vanished|replaced state|never committed|times|sequence|CommitUnknown",
        "aimed power",
    ),
    "a schedule's next time is not stored": Bug(
        "brokerd.engine.state.catalog:Catalog.set_next_tick",
        "self.changed(schedule)",
        "pass",
        "times",
        "schedules kill",
    ),
    "no sync": Bug(
        "brokerd.store.store:Store.open",
        "executescript(_PRAGMAS)",
        "executescript(_PRAGMAS.replace('FULL', 'OFF'))",
        "vanished|replaced state|never committed|times|sequence|CommitUnknown|drain|cannot start",
        "power",
    ),
    "the journal is not replayed": Bug(
        "brokerd.store.journal:replay",
        "db.executemany(sql, rows)",
        "pass",
        "vanished|replaced state|never committed|times|sequence|CommitUnknown|drain",
        "kill",
    ),
    "no duplicate check": Bug(
        f"{RULES}.links.inbound:retire_inflows",
        "among(peer.inflows, first, last)",
        "list(peer.inflows)",
        "times|out of sequence",
        "links aimed cut kill",
    ),
    "deleted before it is acknowledged": Bug(
        f"{RULES}.links.inbound:acknowledge",
        "senders: dict",
        "through = channel.sent\n    senders: dict",
        "vanished|out of sequence|more than was sent",
        "links queues low_disk",
    ),
    "state read without the lock": Bug(
        f"{RULES}.dialogs.groups:_for_state",
        "lock(engine, tx, group)",
        "pass",
        "replaced state",
        "",
    ),
    "lock freed early": Bug(
        f"{RULES}.dialogs.groups:set_state",
        "check_transaction_size(engine, tx)",
        "engine.locks.release(group.id), tx.locks.remove(group.id)",
        "replaced state",
        "",
    ),
    "a commit's identity is not stored": Bug(
        f"{RULES}.transactions.clients:note_commit",
        "if client.saved_in != engine.changes.open.number:",
        "if False:",
        "times|said to fail|never committed",
        "aimed kill",
    ),
    "a savepoint's rollback keeps its sends": Bug(
        f"{RULES}.transactions.transactions:rollback_to",
        "while len(tx.intents) > mark:",
        "while len(tx.intents) > mark and type(tx.intents[-1]).__name__ != 'Send':",
        "said to fail",
        "savepoints",
    ),
    "an end discards unread messages": Bug(
        f"{RULES}.dialogs.endpoints:_clear",
        "keep = box is not endpoint.retained",
        "keep = box is endpoint.outbox",
        "vanished",
        "",
    ),
    "a run is delivered backwards": Bug(
        f"{RULES}.dialogs.endpoints:enqueue",
        "run.time = engine.now",
        "run.time, run.bodies = engine.now, run.bodies[::-1]",
        "overtook",
        "",
    ),
    "a hold is never lifted": Bug(
        "brokerd.engine.state.peers:Links.unblock",
        "peer.may_resume = self.has_work = True",
        "pass",
        "did not drain",
        "links queues",
    ),
    "a closed endpoint is kept": Bug(
        f"{RULES}.dialogs.endpoints:reconcile",
        "if far is not None and _is_finished(far):",
        "if False:",
        "did not drain|leaked",
        "",
    ),
    "shared commits go in the order settled": Bug(
        f"{RULES}.delivery.order:obstacle",
        "if turns and turns[0] < place else",
        "if False else",
        "overtook",
        "sharing streams",
    ),
    "a plain commit passes held shared ones": Bug(
        f"{RULES}.delivery.order:is_held",
        "_group_key(sender) in destinations",
        "False",
        "overtook",
        "sharing streams",
    ),
    "a start forgets the order of shared commits": Bug(
        f"{RULES}.transactions.storing:restore_prepared",
        "order.take_turn(engine, entry)",
        "entry.turn = 0; order.take_turn(engine, entry)",
        "overtook",
        "sharing streams kill",
    ),
    "a dropped sender takes its posts": Bug(
        f"{RULES}.maintenance.sweeps:_drop",
        "endpoint.kind == POST",
        "False",
        "buried with its sender",
        "drops delays streams",
    ),
    "a post that commits after the drop is buried": Bug(
        f"{RULES}.maintenance.sweeps:admit_late",
        "endpoint.kind == POST",
        "False",
        "buried with its sender",
        "drops streams",
    ),
    "a start meets the same fault again": Bug(
        "brokerd.engine.state.poison:Poison.fault_of",
        "return mark.fault",
        "pass",
        "again and again",
        "poison",
    ),
    "messages are not prepared before the tables commit": Bug(
        f"{SQL}.transaction:SqlTransaction._commit_both",
        "bool(self._tx.intents)",
        "False",
        SPLIT,
        "tsql aimed power",
    ),
    "the tables commit before the prepare is synced": Bug(
        f"{SQL}.transaction:SqlTransaction._decide_by_file",
        "await runtime.gate.passed()",
        "pass",
        f"{SPLIT}|has commits that broker.db lacks",
        "tsql aimed power",
    ),
    "the tables are not synced": Bug(
        "brokerd.tables.connection:TableConnection._set_up_to_write",
        "'FULL'",
        "'NORMAL'",
        "are left|cannot start again.*tables/",
        "tsql power",
    ),
    "a start commits all that was prepared": Bug(
        f"{SQL}.service:SqlService.recover",
        "held.marker == last.marker",
        "True",
        SPLIT,
        "tsql aimed kill",
    ),
    "a start rolls back all that was prepared": Bug(
        f"{SQL}.service:SqlService.recover",
        "held.marker == last.marker",
        "False",
        SPLIT,
        "tsql aimed kill",
    ),
    "a start trusts a table commit that is not synced": Bug(
        "brokerd.tables.files:TableFile._open",
        "wal_checkpoint(TRUNCATE)",
        "user_version",
        "are left|never committed|broker.db has commits that",
        "tsql aimed kill",
    ),
    "a start forgets whose commit the tables hold": Bug(
        f"{SQL}.service:SqlService.recover",
        "if last.client and",
        "if False and",
        "said to fail",
        "tsql aimed kill",
    ),
    "a closed connection leaves its table commit undecided": Bug(
        f"{SQL}.session:SqlSession.end",
        "self.tran.decide_now()",
        "pass",
        "said to fail",
        "tsql aimed cut",
    ),
    "a failed sync of the tables passes for a rollback": Bug(
        f"{SQL}.transaction:SqlTransaction._decide_by_file",
        "failure is not None and not faults.left_no_commit(failure)",
        "False",
        SPLIT,
        "tsql aimed sync",
    ),
    "messages commit when the tables are full": Bug(
        f"{SQL}.transaction:SqlTransaction._settle",
        "commit=is_committed,",
        "commit=True,",
        SPLIT,
        "tsql full_tables",
    ),
    "a savepoint's rollback keeps its rows": Bug(
        f"{SQL}.transaction:SqlTransaction.return_tables_to",
        "if self.file is not None:",
        "if False:",
        "rows .* said to fail",
        "tsql savepoints",
    ),
    "a start drops the rest of a sliced commit": Bug(
        f"{RULES}.transactions.storing:restore_prepared",
        "start_applying(engine, entry)",
        "discard_pieces(engine, entry.summary), start_applying(engine, entry)",
        "vanished|times",
        "slices aimed kill",
    ),
    "a start applies a piece again": Bug(
        f"{RULES}.transactions.remainders:_apply_piece",
        "engine.catalog.remove(piece)",
        "summary.position > piece.count and engine.catalog.remove(piece)",
        "times",
        "slices aimed kill",
    ),
    "slices are shown before the whole is durable": Bug(
        f"{RULES}.transactions.transactions:commit",
        "if tx.is_large:",
        """if len(tx.intents) > 2 and all(type(i).__name__ in ('Open', 'Send') for i in tx.intents):
            intents.apply_piece(engine, tx, [tx.intents.pop(0), tx.intents.pop(0)])
            raise engine.waits.watch(tx, storing.NEXT_SLICE)
        elif tx.is_large:""",
        "were seen, but",
        "slices aimed kill",
    ),
    "a later commit passes a sliced one": Bug(
        f"{RULES}.delivery.order:barrier",
        "entry.barrier <= place",
        "False",
        "overtook the commit",
        "slices",
    ),
    "a sliced commit is passed through another service of its queue": Bug(
        f"{RULES}.transactions.storing:start_applying",
        "order.guard_targets(engine, entry)",
        "pass",
        "overtook the commit",
        "slices",
    ),
    "a redirect does not rewrite its dialog's row": Bug(
        f"{RULES}.maintenance.redirects:_move",
        "None if sender.stored is None else REWRITE",
        "sender.stored",
        "astray|left",
        "redirects delays kill",
    ),
    "the primary writes its own files first": Bug(
        "brokerd.cluster.primary:Primary.write",
        "position = await self._writer.append(content)",
        """position = self._writer.last.position._replace(number=self._writer.last.number + 1)
    await store.write(sealed, statements, {OWN: position})
    return await self._writer.append(content)""",
        "halted",
        "cluster at_append partition",
    ),
    "a read passes the gate without an append": Bug(
        "brokerd.runtime.gate:Gate.send",
        "if self._is_fenced:",
        "if False:",
        "deposed primary",
        "cluster pause at_append",
    ),
    "a claim is trimmed": Bug(
        "simulation.log:Tables.delete",
        "and record.kind != Kind.CLAIM",
        "",
        "halted|two epochs",
        "cluster snapshots pause partition",
    ),
    "a claim may take a trimmed position": Bug(
        "simulation.log:Tables.append",
        "or self.trimmed >= record.number",
        "",
        "two epochs",
        "cluster snapshots sleeper",
    ),
    "an unknown outcome is settled by reading": Bug(
        "brokerd.cluster.writer:LogWriter._confirm",
        "outcome = await self._log.append(record, self.last.epoch, is_repeat)",
        """found = is_repeat and (await self._log.read(record.number - 1, 0)).records
            outcome = Outcome.STORED if found and found[0] == record else (
                await self._log.append(record, self.last.epoch, is_repeat))""",
        "halted|vanished|times|CommitUnknown",
        "cluster log_failover",
    ),
    "a warning is ignored": Bug(
        "brokerd.cluster.writer:LogWriter._confirm",
        "if outcome is Outcome.STORED:",
        "if outcome in (Outcome.STORED, Outcome.WARNED):",
        "halted|vanished|times|CommitUnknown",
        "cluster log_failover",
    ),
    "a standby applies the newest record": Bug(
        "brokerd.cluster.follower:Follower.poll",
        "proof if newer is None",
        "len(found) if newer is None",
        "halted",
        "cluster log_failover at_append",
    ),
    "rows that were rolled back are logged": Bug(
        "brokerd.tables.recording:Recording.note",
        "del self.statements[count:]",
        "pass",
        "different rows|said to fail",
        "cluster tsql savepoints",
    ),
}


@contextmanager
def planted(name):
    """Recompiles the function with the bug in it, for the length of the block."""
    target, old, new, *_ = BUGS[name]
    function = inspect.unwrap(getattr(found := resolve_name(target), "__func__", found))
    source = textwrap.dedent(inspect.getsource(function)).removeprefix("@classmethod\n")
    assert source.count(old) == 1, f"{target} has changed; plant this bug anew"
    scope = {}
    exec(f"from __future__ import annotations\n{source.replace(old, new)}", {}, scope)
    sound, function.__code__ = function.__code__, scope[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = sound
