"""A lease is an open transaction that has received. It lives in memory, and its commit on disk.

So a lease that this daemon does not know, and of which no commit is stored, can never commit.
"""

import asyncio
import secrets
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from brokerd import jsonable
from brokerd.admin.views.base import moment
from brokerd.engine import queries
from brokerd.engine.internal import GetOutcome, SetOutcome
from brokerd.http.api import sending
from brokerd.http.api.callers import Caller
from brokerd.http.api.failures import Failure
from brokerd.http.api.fields import Values
from brokerd.http.api.routes import DEFAULT_LEASE, DEFAULT_WAIT
from brokerd.runtime.local import LocalTransaction
from brokerd.runtime.runtime import Runtime
from brokerd_client import Message
from brokerd_client.message import read_messages
from brokerd_protocol import errors, values
from brokerd_protocol.framing import Frame
from brokerd_protocol.operations import Operation

COMMITTED, ROLLED_BACK = "committed", "rolled_back"

_ID = struct.Struct(">IIQ12s")  # the user, the database, the time, and what cannot be guessed
_REASONS_KEPT = 10_000
_EXPIRED = "The lease expired. Commit sooner, ask for a longer one, or extend it."


@dataclass
class _Lease:
    id: str
    tx: LocalTransaction
    messages: dict[int, Message]
    timer: asyncio.TimerHandle | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def message(self, given: Values) -> Message:
        """The one that a reply or an end names, or else the only one."""
        if "message" not in given:
            own = [one for one in self.messages.values() if not (one.is_end or one.is_error)]
            if len(own) > 1:
                raise errors.InvalidArgument("The lease has several messages. Give a 'message'.")
            return (own or list(self.messages.values()))[0]
        if given["message"] not in self.messages:
            raise errors.InvalidArgument(f"The lease has no message {given['message']}.")
        return self.messages[given["message"]]


class Leases:
    def __init__(self, runtime: Runtime, longest: float) -> None:
        self._runtime, self._longest = runtime, longest
        self._open: dict[str, _Lease] = {}
        self._reasons: dict[str, str] = {}  # why the latest that rolled back did so

    async def receive(self, caller: Caller, given: Values) -> Values:
        seconds, tx = self._length(given), caller.transaction()
        op = {
            "queue": given["queue"],
            "top": given.get("top", 1),
            "timeout": given.get("wait", DEFAULT_WAIT),
        }
        try:
            messages = read_messages((await tx.run([{"op": "receive", **op}])).get("result"))
            if not messages:
                tx.cancel()
                return {"lease": None, "expires_at": None, "messages": [], "state": None}
            asking = {"op": "get_state", "group": messages[0].group.bytes}
            state = _read_state(tx, messages[0], (await tx.run([asking])).get("result"))
            described = list(map(sending.describe, messages))
        except BaseException:  # such as a caller that has hung up, which is no message's fault
            tx.cancel()
            raise
        owner = caller.token.user_id, caller.token.home_id
        name = _ID.pack(*owner, self._runtime.now(), secrets.token_bytes(12)).hex()
        lease = self._open[name] = _Lease(name, tx, {one.id: one for one in messages})
        return {
            "lease": name,
            **self._start_timer(lease, seconds),
            "messages": described,
            "state": state,
        }

    async def commit(self, caller: Caller, name: str, given: Values, size: int) -> Values:
        if lease := self._find(caller, name):
            async with lease.turn:
                if name in self._open:
                    ending = SetOutcome(f"lease {name}", b""), sending.COMMIT
                    reply = await self._end(
                        lease, (*_operations(lease, given), *ending), size, None
                    )
                    if reply is not None:
                        return _ended(COMMITTED, False, reply.get("warnings", []))
        return await self._repeat(caller, name, COMMITTED)

    async def rollback(self, caller: Caller, name: str, given: Values) -> Values:
        if given.get("reject") and "retry_after" in given:
            raise errors.InvalidArgument("Give only one of 'reject' and 'retry_after'.")
        if lease := self._find(caller, name):
            async with lease.turn:
                if name in self._open:
                    op = {"op": "rollback", **{k: v for k, v in given.items() if k != "message"}}
                    if given.keys() - {"reason"}:
                        op["id"] = lease.message(given).id
                    with suppress(Failure):  # whatever it was, it has rolled back
                        await self._end(lease, [op], 0, "Its holder rolled it back.")
                    return _ended(ROLLED_BACK, False, [])
        return await self._repeat(caller, name, ROLLED_BACK)

    async def extend(self, caller: Caller, name: str, given: Values) -> Values:
        seconds = self._length(given)
        if lease := self._find(caller, name):
            async with lease.turn:
                if name in self._open:
                    answer = self._start_timer(lease, seconds)
                    try:
                        await lease.tx.run([])  # which keeps the transaction from being idle
                        return answer
                    except errors.BrokerError as error:
                        self._close(lease, str(error))
        return await self._repeat(caller, name, None)

    def _length(self, given: Values) -> float:
        if (seconds := given.get("lease", min(DEFAULT_LEASE, self._longest))) > self._longest:
            limit = f"{self._longest:g} s (idle_transaction_timeout)"
            raise errors.InvalidArgument(f"'lease' may be at most {limit}. Extend it as you work.")
        return float(seconds)

    def _start_timer(self, lease: _Lease, seconds: float) -> Values:
        if lease.timer is not None:
            lease.timer.cancel()
        lease.timer = self._runtime.loop.call_later(seconds, self._close, lease, _EXPIRED)
        return {"expires_at": moment(self._runtime.now() + queries.milliseconds(seconds))}

    def _find(self, caller: Caller, name: str) -> _Lease | None:
        """Outcomes are each user's own, so another user would be told a wrong one."""
        with suppress(ValueError, struct.error):
            packed = bytes.fromhex(name)
            owner = caller.token.user_id, caller.token.home_id
            if packed.hex() == name and _ID.unpack(packed)[:2] == owner:
                return self._open.get(name)
        raise errors.UnknownObject(
            "This user has had no such lease. Use the one that receive gave."
        )

    async def _end(
        self, lease: _Lease, ops: Sequence[Frame | Operation], size: int, why: str | None
    ) -> Frame | None:
        """From here on the lease cannot expire. None if only the store knows how it ended."""
        assert lease.timer is not None
        lease.timer.cancel()
        try:
            reply = await lease.tx.run(ops, size)
        except errors.BrokerError as error:
            self._close(lease, str(error))
            if isinstance(error, errors.ConnectionLost | errors.LoginFailed):
                return None
            raise Failure(error, outcome=ROLLED_BACK) from None
        self._close(lease, why)
        return reply

    def _close(self, lease: _Lease, why: str | None) -> None:
        if lease.timer is not None:
            lease.timer.cancel()
        self._open.pop(lease.id, None)
        if why is not None:
            lease.tx.cancel(why)
            self._reasons[lease.id] = why
            if len(self._reasons) > _REASONS_KEPT:
                del self._reasons[next(iter(self._reasons))]

    async def _repeat(self, caller: Caller, name: str, wanted: str | None) -> Values:
        """Tell how a lease has ended. That is an error, unless it is what the caller wants."""
        with caller.transaction() as tx:
            is_committed = "result" in await tx.run([GetOutcome(f"lease {name}")])
        outcome = COMMITTED if is_committed else ROLLED_BACK
        is_old = self._runtime.now() - _ID.unpack(bytes.fromhex(name))[2] >= queries.KEY_TIME_MS
        if is_old and not is_committed and name not in self._reasons:
            raise Failure(
                errors.CommitUnknown("The lease is over a day old, and is forgotten."), 410
            )
        if outcome == wanted:
            return _ended(outcome, True, [])
        why = self._reasons.get(name, "It had expired, or the daemon has restarted.")
        said = "has committed." if is_committed else f"was rolled back, and cannot commit. {why}"
        raise Failure(errors.TransactionClosed(f"The lease {said}"), 409, outcome=outcome)


def _ended(outcome: str, is_repeated: bool, warnings: list[str]) -> Values:
    return {"outcome": outcome, "repeated": is_repeated, "warnings": warnings}


def _read_state(tx: LocalTransaction, message: Message, packed: bytes | None) -> object:
    try:
        return None if packed is None else jsonable.plain(values.unpack(packed))
    except (TypeError, ValueError, RecursionError):
        said = f"The state of group {message.group} has keys that JSON lacks. Set another."
        tx.cancel(said)  # as a failure, or the group would keep the others from being received
        raise errors.NotSupported(said) from None


def _operations(lease: _Lease, given: Values) -> list[Frame]:
    """This raises before anything is done, so a malformed commit leaves its lease open."""
    first, ops = next(iter(lease.messages.values())), []
    for reply in given.get("replies", ()):
        dialog, fields = lease.message(reply).dialog.bytes, sending.with_body(reply)
        fields.pop("message", None)
        bodies = [fields.pop("body")]
        ops.append({"op": "send", "dialogs": [dialog], "bodies": bodies, "reply": True, **fields})
    for post in given.get("posts", ()):
        if ("to" in post) == ("topic" in post):
            raise errors.InvalidArgument("A post needs one of 'to' and 'topic'.")
        if "topic" in post and post.keys() & {"at", "label"}:
            raise errors.InvalidArgument("'at' and 'label' go only with 'to'.")
        fields = sending.as_fields({"from": first.to_service} | sending.with_body(post))
        ops.append({"op": "post" if "to" in post else "publish", **fields})
    if "state" in given:
        value = None if given["state"] is None else sending.pack("state", given["state"])
        ops.append({"op": "set_state", "group": first.group.bytes, "value": value})
    # As a Worker does, this ends the dialogs that their far sides have ended.
    ends: dict[bytes, Values] = {
        one.dialog.bytes: {} for one in lease.messages.values() if one.is_end or one.is_error
    }
    for end in given.get("ends", ()):
        ends[lease.message(end).dialog.bytes] = {k: v for k, v in end.items() if k != "message"}
    return ops + [{"op": "end", "dialog": dialog, **fields} for dialog, fields in ends.items()]
