"""What no driver can be made to send, or to show."""

import random
import struct

import pytest

from brokerd.sql.errors import SqlError
from brokerd.tds.wire import login, packets, requests
from brokerd.tds.wire.reader import TDS_74, BadPacket, Reader
from brokerd_client import connect
from support import drivers, tds
from support.helpers import eventually
from support.tds import ATTENTION, BATCH, MANAGER, RPC, call, error_in, headers, nvarchar, utf16

ATTENTION_DONE = struct.pack("<BHHQ", 0xFD, 0x20, 0, 0)
COLLATION = bytes.fromhex("0904D00034")
#: One parameter of each form.
TYPED = [
    bytes.fromhex(text)
    for text in """1f 3007 260404ffffff7f 68010101 6d0808000000000000f03f 6e08080000000010270000
    6f0808000000002c010000 6f040401000100 2410100102030405060708090a0b0c0d0e0f10 6a110902050139300000
    2803010000 2903040a000000 2a0006010000010000 2b0008010000010000c4ff a5100002000102
    a5ffff02000000000000000100000001010000000200000000 22ffffff7f0100000007 62491f000006000000380007000000
    f1000800000000000000080000003c0061002f003e0000000000""".split()
] + [nvarchar("żó"), b"\xaf\x04\x00" + COLLATION + b"\x01\x00\x80"]


def mutated(chance, content):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(len(content))
        extreme = bytes([chance.choice([0, 1, 0x7F, 0x80, 0xFF])]) * chance.choice([1, 2, 4, 8])
        new = chance.choice([b"", extreme, chance.randbytes(1), chance.randbytes(1)])
        content[at : at + chance.choice([len(new), len(new), 1])] = new
        content = content or bytearray(1)
    return bytes(content)


def echo(typed):
    """Calls a procedure that returns its parameter, as a row and as output."""
    return headers(("id", "service=s", 5)) + call("Echo") + b"\0\1" + typed


def test_the_codec_meets_any_bytes_with_one_of_two_errors():
    def read_calls(content):
        r = Reader(content)
        requests.read_headers(r, TDS_74)
        return list(requests.read_calls(r, TDS_74))

    def split(content):
        splitter = packets.Splitter(5000)
        splitter.buffer += content
        while splitter.next():
            pass

    samples = [(read_calls, echo(typed)) for typed in TYPED]
    samples += [
        (login.read_login, tds.login("ada", "sesame", "shop", features=b"\x0a\1\0\0\0\1\xff")),
        (login.read_prelogin, login.prelogin_answer(login.Encryption.ON, (1, 2, 3))),
        (lambda content: requests.read_steps(Reader(content)), b"\7\0\2a\0\1\2\0"),
        (split, tds.packets(BATCH, bytes(300), size=100)),
    ]
    chance, outcomes = random.Random(17), set()
    for read, content in samples:
        read(content)
        for _ in range(2000):
            try:
                outcomes.add(read(mutated(chance, content)) is ...)
            except (BadPacket, SqlError) as error:
                outcomes.add(type(error))
    assert outcomes == {False, BadPacket, SqlError}


def test_a_damaged_request_costs_only_its_connection(open_raw, open_driver, caplog):
    db, chance = open_driver(), random.Random(18)
    db.run("CREATE PROC Echo @v sql_variant OUTPUT AS SELECT @v, CAST(@v AS nvarchar(max))")
    raw, closed = open_raw(), 0
    for typed in TYPED:
        assert error_in(
            raw.ask(RPC, headers() + echo(typed)[len(headers(("id", "service=s", 5))) :])
        ) in (None, 206)
        for _ in range(25):
            if not raw.ask(RPC, headers() + call("Echo") + b"\0\1" + mutated(chance, typed)):
                raw.close()
                raw, closed = open_raw(), closed + 1
    assert 0 < closed < 25 * len(TYPED) and db.value("SELECT 1") == 1
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize(
    "content",
    [b"GET / HTTP/1.1\r\n\r\n", b"\x16\3\1\0\5hello", b"\x12\1\0\3\0\0\0\0", tds.packets(BATCH, b"a\0"),
     tds.packets(tds.LOGIN, bytes(20)), tds.packets(tds.PRELOGIN, bytes(200_000))],
    ids=range(6),
)  # fmt: skip
def test_what_is_not_a_login_is_closed(open_raw, content):
    raw = open_raw(user=None)
    raw.socket.sendall(content)
    assert raw.read() == b"" and error_in(open_raw().batch("SELECT 1")) is None


@pytest.mark.settings(login_timeout="0.1s")
def test_a_silent_connection_is_closed(open_raw):
    assert open_raw(user=None).read() == b""


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"flags": b"\0\x80\0\0"}, "Windows logins"),
        ({"features": b"\2\1\0\0\0\1\xff"}, "Entra"),
        ({"flags": b"\0\0\0\1"}, "changing a password"),
        ({"version": 0x70000000}, "TDS before 7.1"),
    ],
)
def test_logins_that_are_refused_by_name(open_raw, options, named):
    raw = open_raw(**options)
    assert utf16(named) in raw.greeting and raw.read() == b""


@pytest.mark.parametrize(
    ("kind", "content", "named"),
    [
        (RPC, call("p", b"\xf3\0\0\0"), "table-valued parameters"),
        (RPC, b"\xff\xff\2\0\0\0", "server cursors"),
        (MANAGER, b"\6\0", "distributed transactions"),
        (MANAGER, b"\5\0\5\0", "SNAPSHOT"),
        (BATCH, utf16("insert bulk t (n int)"), "bulk load"),
        (tds.BULK_LOAD, b"\x81", "bulk load"),
    ],
)
def test_requests_that_are_refused_by_name(open_raw, kind, content, named):
    raw = open_raw()
    assert utf16(named) in raw.ask(kind, headers() + content)
    assert error_in(raw.batch("SELECT 1")) is None


@pytest.mark.settings(max_frame="1MiB")
def test_a_request_over_the_limit_is_refused_and_the_connection_stays(open_raw):
    raw = open_raw()
    assert error_in(raw.batch("--" + "x" * 600_000)) == 60201
    assert error_in(raw.batch("SELECT 1")) is None


@pytest.mark.settings(max_connections=3)
def test_drivers_count_towards_the_limit_of_connections(daemon, open_raw):
    with connect(daemon.url):
        first, _ = open_raw(), open_raw()
        assert error_in(open_raw().greeting) == 60019
        first.close()
        eventually(lambda: error_in(open_raw().greeting) is None)


def test_a_cancel_is_acknowledged_in_a_message_of_its_own(open_raw):
    raw = open_raw()
    assert raw.ask(ATTENTION, b"") == ATTENTION_DONE
    raw.send(BATCH, headers() + utf16("WAITFOR (RECEIVE * FROM billing)"))
    assert raw.ask(ATTENTION, b"")[0] == 0xFD and raw.read() == ATTENTION_DONE
    assert error_in(raw.batch("CREATE TABLE withdrawn (n int)", status=0x02)) == 3617
    assert error_in(raw.batch("SELECT * FROM withdrawn")) == 208


@pytest.mark.parametrize(("status", "transactions"), [(0x08, 0), (0x10, 1)])
def test_a_pool_s_reset(open_raw, status, transactions):
    raw = open_raw()
    raw.batch("CREATE PROC #p AS RETURN")
    raw.batch("""CREATE DATABASE other USE other CREATE TABLE #t (n int) SET CONTEXT_INFO 0x01
        SET LOCK_TIMEOUT 5 EXEC sp_getapplock 'a', 'Shared', 'Session' BEGIN TRAN""")
    answer = raw.batch(
        """PRINT CONCAT(@@TRANCOUNT, DB_NAME(), OBJECT_ID('tempdb..#t'), OBJECT_ID('tempdb..#p'),
        DATALENGTH(CONTEXT_INFO()), @@LOCK_TIMEOUT, APPLOCK_MODE('public', 'a', 'Session'))""",
        status=status,
    )
    assert b"\xe3\3\0\x12\0\0" in answer and utf16(f"{transactions}master-1NoLock") in answer


@pytest.mark.settings(unread_timeout="0.3s")
def test_a_driver_that_does_not_read_is_dropped(open_raw, open_driver):
    raw, db = open_raw(), open_driver()
    rows = "SELECT REPLICATE('x', 8000) FROM sys.types a, sys.types b, sys.types c, sys.types d"
    raw.send(BATCH, headers() + utf16(f"BEGIN TRAN CREATE TABLE t (n int) {rows}"))
    eventually(lambda: db.value("SELECT COUNT(*) FROM sys.dm_exec_sessions") == 1)
    db.run("CREATE TABLE t (n int)")


def test_no_answer_leaves_before_its_commit_is_on_disk(daemon, open_raw, monkeypatch):
    import asyncio

    raw, may_write, write = open_raw(), [], daemon.runtime.store.write

    async def slow_write(batch):
        while not may_write:
            await asyncio.sleep(0.01)
        await write(batch)

    monkeypatch.setattr(daemon.runtime.store, "write", slow_write)
    text = "DECLARE @h uniqueidentifier BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'billing'"
    raw.send(BATCH, headers() + utf16(f"{text} RAISERROR('begun', 0, 1) WITH NOWAIT"))
    raw.socket.settimeout(0.3)
    try:
        with pytest.raises(TimeoutError):
            raw.socket.recv(1)
    finally:
        may_write.append(True)
    raw.socket.settimeout(30)
    assert utf16("begun") in raw.read()


def test_a_stop_ends_waiting_drivers_without_blaming_their_messages(daemon, open_raw):
    raw = open_raw()
    with connect(daemon.url) as broker:
        with broker.transaction() as tx:
            tx.post("shop", "billing", "kept")
        raw.batch("BEGIN TRAN RECEIVE * FROM billing")
        raw.send(BATCH, headers() + utf16("WAITFOR (RECEIVE * FROM shop)"))
        eventually(lambda: daemon.runtime.engine.waits.watchers)
        daemon.restart()
        assert error_in(raw.read()) == 60008 and raw.read() == b""
        assert broker.view("failing_messages") == [] and len(broker.peek("billing")) == 1
    assert drivers.Driver(
        "pytds", daemon.settings.tds.port, "admin", drivers.secret_of(daemon)
    ).value("SELECT 1")
