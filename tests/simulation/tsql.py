"""T-SQL that changes rows and messages together: in clients' transactions, scripts and readers.

Each machine has a table Entries in two databases. A client's transaction is told its outcome. A
script may not be, and an activated procedure has no client, so there the rows say what committed,
and the history holds the messages to that.
"""

import asyncio
import math
from types import SimpleNamespace

import brokerd_client as client
from brokerd_client._transport.awaiting import drive
from brokerd_protocol.errors import from_wire
from simulation.history import Attempt, Broken, Reading, Sent
from simulation.work import POISON, Abandoned, Program, insist, tolerate

_TABLES = """
CREATE TABLE Entries (Id INT PRIMARY KEY, Padding VARCHAR(MAX));
CREATE TABLE Counter (Value INT NOT NULL);
INSERT Counter VALUES (0);
CREATE TABLE Handled (
    Place INT IDENTITY PRIMARY KEY, Number INT, Entry INT,
    Dialog UNIQUEIDENTIFIER, Sequence BIGINT, GroupId UNIQUEIDENTIFIER, Priority INT
)"""

#: Receives a message, notes it in a row, and sends the message with the opposite number.
_HANDLE = """
CREATE PROCEDURE Handle @entry INT AS
DECLARE @dialog UNIQUEIDENTIFIER, @type SYSNAME, @sequence BIGINT, @text VARCHAR(20), @number INT,
    @group UNIQUEIDENTIFIER, @priority INT;
WAITFOR (
    RECEIVE TOP (1) @dialog = conversation_handle, @type = message_type_name,
        @sequence = message_sequence_number, @text = CAST(message_body AS VARCHAR(20)),
        @group = conversation_group_id, @priority = priority
    FROM {service}
), TIMEOUT 50;
IF @dialog IS NULL RETURN 0;
IF @type NOT IN ('DEFAULT', 'json', 'xml')
BEGIN
    END CONVERSATION @dialog;
    RETURN 1;
END
SET @number = STUFF(LEFT(@text, CHARINDEX(',', @text) - 1), 1, CHARINDEX('[', @text), '');
INSERT Handled VALUES (@number, @entry, @dialog, @sequence, @group, @priority);
BEGIN DIALOG @dialog FROM SERVICE {service} TO SERVICE '{target}';
SEND ON CONVERSATION @dialog (CONCAT('[', -@number, ']'));
END CONVERSATION @dialog;
RETURN 1"""

_READER = """
CREATE PROCEDURE Reader AS
SET XACT_ABORT ON;
DECLARE @found INT = 1;
WHILE @found = 1
BEGIN
    BEGIN TRANSACTION;
    EXEC @found = Handle NULL;
    IF RAND() < 0.1 ROLLBACK ELSE COMMIT;
END"""

_ACTIVATION = """
ALTER QUEUE {service} WITH ACTIVATION (
    STATUS = ON, PROCEDURE_NAME = Reader, MAX_QUEUE_READERS = 2, EXECUTE AS OWNER
)"""

#: The second database's file and table are made under the faults, by whoever needs them first.
_INSERT = """
USE {database};
IF OBJECT_ID('Entries') IS NULL CREATE TABLE Entries (Id INT PRIMARY KEY, Padding VARCHAR(MAX));
INSERT Entries VALUES ({id}, REPLICATE(CAST('x' AS VARCHAR(MAX)), {padding}));
USE master;
"""
_SELECT = """
IF OBJECT_ID('{database}.dbo.Entries') IS NOT NULL SELECT Id FROM {database}.dbo.Entries"""
_DATABASES = ("master", "second")


def service_of(machine):
    """Only the procedure Handle receives from it."""
    return f"sql{machine.number}"


async def define(world, machine, admin):
    service, target = service_of(machine), world.loop.chance.choice(world.machines)
    await admin.create_service(service)
    await admin.create_database("second")
    async with admin.transaction() as tx:
        for text in (_TABLES, _HANDLE, _READER, _ACTIVATION):
            await tx.tsql(text.format(service=service, target=world.services[target][0]))


async def await_readers(machine, admin):
    """Give the activated procedure time to empty its queue, before its dialogs are ended."""
    for _ in range(10):
        if not await insist(admin.peek, service_of(machine)):
            return
        await asyncio.sleep(0.2)


async def read_back(world, machine, admin):
    """Returns the rows of Entries, and adds to the history what those of Handled attest."""
    history, rows = world.history, set()
    async with admin.transaction() as tx:
        for database in _DATABASES:
            found = await tx.tsql(_SELECT.format(database=database))
            rows |= {((machine.number, database), row["Id"]) for row in found}
        handled = await tx.tsql("SELECT * FROM Handled ORDER BY Place")
    for row in handled:
        if row["Entry"] is not None and ((machine.number, "master"), row["Entry"]) not in rows:
            raise Broken(f"the row {row} outlived the rest of its transaction")
        message = SimpleNamespace(body=b"[%d]" % row["Number"], type="DEFAULT")
        message.dialog, message.sequence = row["Dialog"], row["Sequence"]
        message.group, message.priority, message.to_service = row["GroupId"], row["Priority"], None
        attempt = Attempt(0, math.inf, committed=True, sent=[Sent(-row["Number"], 1, False, None)])
        attempt.received.append((history.tick(), machine.number, message))
        history.attempts.append(attempt)
        history.note_seen([message])
    world.counts["rows"] += len(rows)
    world.counts["messages handled by procedures"] += len(handled)
    return rows


class SqlProgram(Program):
    """Mixes batches with the client's other calls, and runs scripts."""

    async def transaction(self):
        self.database = self.chance.choice(["master", "master", "second"])
        if self.uses("drops") and self.chance.random() < 0.1:
            await self.drop_a_sender()
        elif self.chance.random() < 0.25:
            await self.script()
        else:
            await super().transaction()

    def verbs(self):
        own = [self.insert] * 5 + [self.insert_and_send] * 4 + [self.select] * 2
        return (
            super().verbs() + own + [self.call, self.count, self.trim] * (self.database == "master")
        )

    async def share(self, tx, attempt):
        """A transaction that has changed tables is refused, and that must leave nothing."""
        if not attempt.rows or self.chance.random() < 0.2:
            await super().share(tx, attempt)

    async def insert(self, tx, attempt):
        await tx.tsql(self.insertion(attempt))

    async def insert_and_send(self, tx, attempt):
        await tx.tsql(self.insertion(attempt) + self.sending(attempt))

    async def call(self, tx, attempt):
        await tx.tsql(self.insertion(attempt) + self.calling(attempt))

    async def count(self, tx, attempt):
        left = self.world.history.tick()
        [row] = await tx.tsql("UPDATE Counter SET Value = @left OUTPUT deleted.Value", left=left)
        attempt.swaps.append(((self.machine.number, "Counter"), row["Value"] or None, left))

    async def trim(self, tx, attempt):
        """Frees pages, which the file then returns to the disk."""
        await tx.tsql("UPDATE Entries SET Padding = NULL WHERE Padding <> ''")

    async def select(self, tx, attempt):
        history, database = self.world.history, self.chance.choice(_DATABASES)
        began, table = history.tick(), (self.machine.number, database)
        if database != self.database:  # a writer keeps its first view of another database
            began = attempt.began
        ids = {row["Id"] for row in await tx.tsql(_SELECT.format(database=database))}
        history.readings.append(Reading(began, table, ids - {one for _, one in attempt.rows}))
        self.world.trace(sorted(ids))

    async def script(self):
        """Several transactions in one batch. Each prints its place once it has committed."""
        attempts = [self.world.history.begin() for _ in range(self.chance.randint(1, 3))]
        await self.run_script("".join(map(self.scripted, attempts, range(len(attempts)))), attempts)

    async def drop_a_sender(self):
        """A transaction commits whole even if it drops a service that it has used."""
        attempt, service = self.world.history.begin(), self.chance.choice(self.services)
        attempt.committed = None
        work = f"{self.insertion(attempt)} {self.sending(attempt)} DROP SERVICE {service};"
        await self.run_script(f"BEGIN TRANSACTION; {work} COMMIT; PRINT 0;", [attempt])
        try:
            await self.broker.create_service(service)
        except client.BrokerError as error:
            tolerate(error)

    async def run_script(self, text, attempts):
        try:
            async with self.broker.transaction() as tx:
                await script_page(tx, text="SET XACT_ABORT ON")  # a first call may be repeated
                page = await script_page(tx, text=text)
                while self.hear(page, attempts):
                    page = await script_page(tx)
        except Abandoned:
            pass
        except client.BrokerError as error:
            tolerate(error)
        self.world.trace(self.machine.number, [attempt.committed for attempt in attempts])

    def scripted(self, attempt, place):
        luck, attempt.committed = self.chance.random, None
        if luck() < 0.15:  # a statement alone commits by itself
            return f"{self.insertion(attempt)} PRINT {place};"
        parts = [self.insertion(attempt), self.sending(attempt)]
        if self.database == "master" and luck() < 0.3:
            parts.append(self.calling(attempt))
        if luck() < 0.3:
            undone = self.world.history.begin()
            work = self.insertion(undone) + self.sending(undone)
            parts.append(f"SAVE TRANSACTION s; {work} ROLLBACK TRANSACTION s;")
        if luck() < 0.2:
            parts.append("WAITFOR DELAY '00:00:00.100';")
        self.chance.shuffle(parts)
        ending = f"COMMIT; PRINT {place};"
        if luck() < 0.1:
            attempt.committed, ending = False, "ROLLBACK;"
        return f"BEGIN TRANSACTION; {' '.join(parts)} {ending}"

    def hear(self, page, attempts):
        """Returns whether more follows."""
        for item in page["output"]:
            if "print" in item:
                attempt = attempts[int(item["print"])]
                attempt.committed, attempt.ended = True, self.world.history.tick()
            elif "error" in item:
                for attempt in attempts:
                    attempt.committed = bool(attempt.committed)
                raise from_wire(item["error"]["number"], item["error"]["message"])
        if page["more"] and self.chance.random() < 0.1:
            raise Abandoned
        return page["more"]

    def insertion(self, attempt):
        row_id, padding = self.world.history.tick(), self.chance.choice([0, 0, 0, 50_000])
        attempt.rows.append(((self.machine.number, self.database), row_id))
        return _INSERT.format(database=self.database, id=row_id, padding=padding)

    def calling(self, attempt):
        return f"EXEC Handle {attempt.rows[0][1]};"

    def sending(self, attempt):
        pick, name = self.chance.choice, f"@d{self.world.history.tick()}"
        if (known := self.some_dialog()) and pick([True, False, False]):
            (dialog, stream), text = known, f"DECLARE {name} UNIQUEIDENTIFIER = '{known[0]}';"
        else:
            dialog, stream = name, None
            text = f"""
                DECLARE {name} UNIQUEIDENTIFIER;
                BEGIN DIALOG {name} FROM SERVICE {pick(self.services)}
                    TO SERVICE '{pick(self.world.targets)}';"""
        for _ in range(pick([1, 1, 3])):
            number, word = self.world.history.tick(), self.word()
            attempt.sent.append(Sent(number, 1, False, stream, dialog, word == POISON))
            text += f"SEND ON CONVERSATION {name} ('[{number}, {word}]');"
        return text


def script_page(tx, **fields):
    return drive(tx._core.ask({"op": "tsql", "script": True, **fields}))
