"""The SQL side of one shared transaction, from its beginning to its outcome."""

import logging
import os
from contextlib import suppress
from typing import Any

from brokerd_client._shared_commit import markers, reconciliation
from brokerd_client._shared_commit.adapters import Adapter
from brokerd_client._shared_commit.dialects import TABLE, dialect_of
from brokerd_client._shared_commit.reconciliation import KnownTable, SharingClient
from brokerd_client._transport.steps import Steps
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame

log = logging.getLogger("brokerd_client")


class SharedCommit:
    def __init__(self, client: SharingClient, sql: Adapter, known: KnownTable) -> None:
        self.sql = sql
        #: What the SQL counter must show. It shows less if a SQL savepoint has undone a call.
        self.calls = 0
        self._client, self._known, self._table = client, known, known.table
        self._dialect = dialect_of(sql)
        self._marker = os.urandom(16)
        self._is_pooled = self._is_reported = False
        self._count_failures: dict[int, Exception] = {}  # by the call's number

    def begin(self, will_write: bool) -> Steps[None]:
        try:
            yield from self.sql.begin()
            yield from self._dialect.open(self.sql, self._marker, self._known.daemon, will_write)
        except self.sql.errors as error:
            raise errors.SharingError(f"No SQL transaction could be begun: {error}") from error

    def roll_back(self) -> Steps[None]:
        with suppress(Exception):  # a connection that has gone has rolled back
            yield from self.sql.rollback()

    def counter(self) -> str | None:
        """Before a broker call: the statement that counts it, if it can be counted."""
        if self._dialect.count is not None and not self.sql.is_streaming():
            return self._dialect.count
        if self.sql.is_in_native_savepoint():
            why = "during COPY or streaming" if self._dialect.count else f"on {self.sql.dialect}"
            raise errors.SharingError(
                f"A broker call {why} cannot be made inside the SQL library's savepoint, whose "
                "rollback would go unnoticed. Use tx.savepoint(), which covers both sides."
            )
        return None

    def count(self, counter: str | None) -> Steps[None]:
        if counter is not None:
            self.calls += 1
            self._count_failures.pop(self.calls, None)
            try:
                yield from self.sql.run_constant(counter)
            except self.sql.errors as error:  # `mark` refuses, unless tx.savepoint() undoes this
                self._count_failures[self.calls] = error

    def mark(self) -> Steps[Frame]:
        """Insert the marker, and return the operation that prepares the daemon's side."""
        sql, client = self.sql, self._client
        if not sql.can_end():
            raise errors.SharingError(
                "The transaction cannot commit inside the SQL library's own nested block, COPY or "
                "stream, so it was rolled back. Leave that first."
            )
        yield from sql.before_commit()
        try:
            marked = yield from self._dialect.mark(sql, self._marker, self._known.daemon)
        except Exception:
            client.forget_table(sql)
            raise
        self._check_count(marked.calls)
        if marked.location is not None and marked.location != self._table.location:
            known = yield from client.follow_marker(sql, self._known, marked.location)
            if known is None:
                yield from self.roll_back()
                yield from markers.find_or_create(sql, marked.location.name)
                raise errors.SharingError(
                    f"The search_path led to a {TABLE} that had no identity yet, so nothing was "
                    "committed. It has one now. Run the work again."
                )
            self._known = known
            self._table = markers.Table(known.table.identity, marked.location)
        if marked.unsafe_setting is not None:
            self._known.warn_once(
                f"The SQL database runs with {marked.unsafe_setting}, so a crash can lose rows "
                "whose messages have been delivered. Turn it on for shared commits."
            )
        if self._table.location.is_restricted:
            self._known.warn_once(
                "This SQL user may not identify the server, so a transaction that is in doubt "
                "across a restart of PostgreSQL may need `brokerd resolve --moved`. GRANT EXECUTE "
                "on pg_control_system, pg_current_wal_lsn, pg_walfile_name and inet_server_addr."
            )
        self._is_pooled = marked.is_pooled
        self._known.commits += 1
        prepare, location = self._op("prepare"), self._table.location
        if location.place is not None and client.has_places:
            prepare |= {"place": location.place, "server": list(location.server)}
        return prepare

    def cancel(self, is_daemon_away: bool) -> Steps[None]:
        """The SQL side will never commit, and the daemon's side may have been prepared."""
        self._client.pool.owed.append(self._settle(False))
        if not is_daemon_away:
            yield from self._tell(self._settle(False), owe=False)

    def finish(self) -> Steps[None]:
        """Commit the SQL side, settle the daemon's as the marker says, and run the hooks."""
        proof, failure = markers.outcome_query(self._table, self._marker), None
        try:
            is_proven = markers.read_outcome((yield from self.sql.commit(proof, self._is_pooled)))
        except Exception as error:
            failure = error
        if failure is not None:
            yield from self._settle_after(failure)
        elif is_proven:
            yield from self._tell(self._settle(True))
        else:
            yield from self._settle_without_marker()
        self._is_reported = True
        try:
            yield from self.sql.after_commit()
        except Exception:
            log.exception("The shared commit succeeded, but a commit hook or the library raised.")

    def clean_up(self) -> Steps[None]:
        """After `finish` has raised. A signal's exception may have come at any of its steps."""
        try:
            if not self._is_reported:
                self._client.pool.owed.append(self._abandon())  # in case of a second signal
                yield from self._settle_by_marker()
        finally:
            yield from self.roll_back()

    def _settle_without_marker(self) -> Steps[None]:
        """The library reported a commit, but no committed marker is there."""
        doubt = yield from self._tell({"op": "in_doubt", "table": self._table.identity}, owe=False)
        # Another client may have deleted the marker as spent. Then either that client settled it,
        # and the daemon remembers how, or the daemon's side was empty and so never prepared.
        is_spent = doubt is not None and self._marker not in doubt["prepared"]
        if is_spent and (yield from self._tell(self._settle(True), owe=False)):
            return
        yield from self._settle_after(
            errors.SharingError(
                "The SQL library reported a commit that did not happen, so the messages were "
                "rolled back. Run the work again."
            )
        )

    def _settle_after(self, failure: Exception) -> Steps[None]:
        """The commit or its proof has failed, so only the marker can say what happened."""
        outcome = yield from self._settle_by_marker()
        if outcome is None:
            raise errors.CommitUnknown(
                f"The SQL commit was interrupted ({failure}). The messages will follow whatever "
                "it did, once a client shares that database again."
            ) from failure
        if not outcome:
            raise failure
        log.error("The shared commit succeeded, but the SQL library raised.", exc_info=failure)

    def _settle_by_marker(self) -> Steps[bool | None]:
        """Returns whether both sides committed, or None if that is not known."""
        with suppress(*self.sql.errors):  # a connection that has gone has nothing open
            yield from self.sql.recover()
        self._known.make_due()
        daemon = self._known.daemon
        outcome = yield from reconciliation.decide(self.sql, self._table, self._marker, daemon)
        answer = yield from self._tell(
            self._abandon() if outcome is None else self._settle(outcome)
        )
        self._is_reported = True
        # A veto proves nothing if another client had settled the commit and deleted its marker.
        # The daemon's answer then has the true outcome.
        return answer if outcome is False else outcome

    def _check_count(self, counted: int) -> None:
        if counted == self.calls:
            return
        for call, failure in self._count_failures.items():
            if call <= self.calls:
                raise errors.SharingError(
                    f"A broker call could not be counted in the SQL transaction ({failure}), so "
                    "nothing was committed. Make calls on the connection's own thread, and use "
                    "tx.savepoint() to go on after a SQL error."
                ) from failure
        raise errors.SharingError(
            "A SQL savepoint was rolled back around a broker call, which it cannot undo, so "
            "nothing was committed. Use tx.savepoint(), which covers both sides."
        )

    def _op(self, name: str) -> Frame:
        return {"op": name, "marker": self._marker, "table": self._table.identity}

    def _settle(self, commit: bool) -> Frame:
        return self._op("settle") | {"commit": commit, "own": True}

    def _abandon(self) -> Frame:
        return {"op": "in_doubt", "table": self._table.identity, "abandon": self._marker}

    def _tell(self, op: Frame, owe: bool = True) -> Steps[Any]:
        """Returns None if the daemon could not be told. With `owe`, the next request tells it."""
        try:
            return (yield from self._client.ask(op))
        except errors.BrokerError as error:
            self._known.make_due()
            if owe:
                self._client.pool.owed.append(op)
                log.warning("The daemon has yet to hear how a shared commit ended: %s", error)
        return None
