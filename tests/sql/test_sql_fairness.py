"""One session's T-SQL takes a bounded share of the daemon's time and memory."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from brokerd.sql.errors import TOO_LARGE
from brokerd.sql.session import children, programs, transaction, turns, work
from brokerd.sql.values import jobs
from brokerd.sql.views import inventory
from brokerd.tables import connection, pace
from brokerd_client import BrokerError, DaemonBusy, connect
from brokerd_client.internal import script_page
from support.helpers import PATIENCE, begin, do
from support.sql_scripts import script, tsql

little_memory = pytest.mark.settings(max_sql_memory="16MiB")


def repeated(text, count):
    return f"REPLICATE(CAST(N'{text}' AS NVARCHAR(MAX)), {count})"


def times(count, body):
    return f"DECLARE @i INT = 0 WHILE @i < {count} BEGIN {body} SET @i += 1 END "


def numbers(count):
    return f"STRING_SPLIT({repeated(',', count - 1)}, ',')"


MEGABYTE = repeated("x", 1_000_000)


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        yield broker


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)

    def noted(*arguments):
        calls.append(arguments)
        return real(*arguments)

    monkeypatch.setattr(owner, name, noted)
    return calls


def test_slices_queue_behind_one_another_but_short_batches_not_behind_long_ones():
    timetable = pace.Pace(lambda: 0)
    assert timetable.book(100, 1, stretch=1, is_short=False) == 0
    assert [timetable.book(200, 1, stretch=8, is_short=False) for _ in range(3)] == [7, 15, 23]
    assert timetable.book(200, 1, stretch=8, is_short=True) == 7


def test_a_session_is_slowed_by_the_commits_of_others_and_not_by_its_own(monkeypatch):
    commits, bookings = [], spy(monkeypatch, pace.Pace, "book")
    share = pace.Share(pace.Pace(lambda: len(commits)))
    commits.append("its own")
    share.ignore_own_commit()
    share.rest_after(0.002)
    commits.append("another's")
    share.rest_after(0.002)
    assert [stretch for _, _, _, stretch, _ in bookings] == [1, 8]


@pytest.mark.parametrize(
    "text",
    [
        times(20_000, ""),
        f"SELECT MAX(LEN(a.value + b.value)) n FROM {numbers(150)} a, {numbers(150)} b",
    ],
    ids=["loop", "query"],
)
def test_long_work_books_its_slices(broker, monkeypatch, text):
    bookings = spy(monkeypatch, pace.Pace, "book")
    tsql(broker, text)
    assert len(bookings) > 2


def test_a_session_that_keeps_committing_counts_as_messaging(broker, monkeypatch):
    broker.create_service("shop")
    monkeypatch.setattr(turns, "SLICE", 0)  # so that every statement ends a slice
    monkeypatch.setattr(turns.Turns, "_note_break", lambda self: None)
    begin = "BEGIN DIALOG @d FROM SERVICE shop TO SERVICE 'shop';"
    bookings, counts = [], []
    monkeypatch.setattr(pace.Pace, "book", lambda *slice: bookings.append(slice) or 0)
    for statements in 3, 40:
        body = begin + "SET @d = NULL;" * statements
        assert script(broker, "DECLARE @d UNIQUEIDENTIFIER " + times(20, body)) == ([], [])
        counts.append(len(bookings))
    assert counts[0] < 20 and counts[1] > 400


def test_a_sort_that_is_abandoned_on_the_loop_still_gives_the_right_order(broker, monkeypatch):
    words = [f"{'aB'[n % 2]}{n * 7919 % 500:03}" for n in range(500)]
    tsql(broker, "SELECT value w INTO t FROM STRING_SPLIT(@all, ',')", all=",".join(words))
    check, checks = connection.TableConnection.check, []

    def leave_the_loop_in_a_comparison(self):
        if self.is_on_loop and self._comparisons > 100:
            checks.append(self._comparisons)
            raise connection.NeedsThread
        check(self)

    monkeypatch.setattr(connection, "_TIME_ON_LOOP", 1000)
    monkeypatch.setattr(connection.TableConnection, "check", leave_the_loop_in_a_comparison)
    found = tsql(broker, "SELECT w FROM t ORDER BY w")
    assert found == [(word,) for word in sorted(words, key=str.lower)]
    assert len(checks) == 1


VALUES = (
    f"DECLARE @s NVARCHAR(MAX) = {repeated('aßé😀 ', 600)}, "
    f"@j NVARCHAR(MAX) = '[' + {repeated('7,', 2000)} + '8]', "
    f"@t NVARCHAR(MAX) = {repeated('<a>1</a>', 400)} "
)
ON_LARGE_VALUES = [
    "SELECT UPPER(@s), REVERSE(@s), SUBSTRING(@s, 4, 9), CHARINDEX(N'É', @s, 9)",
    "SELECT REPLACE(@s, 'A', 'bb'), PATINDEX(N'%é%', @s), TRIM('a ' FROM @s)",
    "SELECT IIF(@s LIKE 'A%', 1, 0), IIF(@s < @s + 'x', 1, 0)",
    "SELECT v FROM (VALUES (@s + 'b'), (@s + 'A')) t(v) ORDER BY v",
    "SELECT ISJSON(@j), JSON_VALUE(@j, '$[2000]'), (SELECT COUNT(*) FROM OPENJSON(@j))",
    "DECLARE @x XML = @t SELECT @x.value('count(/a)', 'int'), @x.query('/a[2]'), @x.exist('/b')",
    "DECLARE @v TABLE (x XML) INSERT @v SELECT @t INSERT @v VALUES (@t) UPDATE @v SET x = @t + 'z' "
    "SELECT x FROM @v",
    "EXEC sp_executesql N'SELECT @x', N'@x XML', @t",
    "SELECT @s s FOR XML RAW",
    "SELECT @s s FOR JSON PATH",
    "SELECT STRING_AGG(value, '-') WITHIN GROUP (ORDER BY value DESC) FROM OPENJSON(@j)",
    "SELECT TRY_CAST(@s + '<' AS XML), TRY_CAST(@s AS INT)",
    "SELECT CAST(@t + '<' AS XML)",
]


def test_a_child_process_gives_the_results_and_errors_that_the_daemon_would(broker, monkeypatch):
    expected = [script(broker, VALUES + text) for text in ON_LARGE_VALUES]
    assert [errors for _, errors in expected] == [[]] * 12 + [[9400]]
    calls = spy(monkeypatch, children.Children, "call")
    monkeypatch.setattr(jobs, "ON_LOOP", 0)
    monkeypatch.setattr(jobs, "ON_THREAD", 0)
    monkeypatch.setattr(children, "_PIECE", 1000)
    for text, outcome in zip(ON_LARGE_VALUES, expected, strict=True):
        calls.clear()
        assert script(broker, VALUES + text) == outcome
        assert calls, text


@little_memory
def test_a_child_process_has_room_for_its_own_program(broker):
    text = f"DECLARE @x XML = {repeated('<a>é</a>', 70_000)} SELECT @x.value('count(/a)', 'int') n"
    assert tsql(broker, text) == [(70_000,)]


@pytest.fixture
def call_child():
    pool = children.Children(2**30)
    yield lambda function, *values: pool.call(jobs.Job.of(function), values, lambda: None)
    pool.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux passes a parent's peak on")
def test_a_child_is_replaced_for_its_own_growth_and_not_for_the_daemons(call_child):
    assert b"x" * children._KEPT_BELOW  # this raises the peak of the parent
    first = call_child(os.getpid)
    assert call_child(os.getpid) == first
    call_child(eval, f"len(b'x' * {children._KEPT_BELOW})")
    assert call_child(os.getpid) != first


def test_a_child_that_dies_fails_only_its_own_call(call_child):
    for _ in range(children.CHILDREN + 1):
        with pytest.raises(DaemonBusy, match="ended"):
            call_child(os._exit, 1)
    assert call_child(len, "abc") == 3


def test_a_call_that_would_take_hours_can_be_cancelled(broker, monkeypatch):
    has_begun, ask = threading.Event(), children._ask
    monkeypatch.setattr(children, "_ask", lambda *given: has_begun.set() or ask(*given))
    path = "//*[count(//*[count(//*[count(//*) > 0]) > 0]) = 0]"
    with broker.transaction() as tx:
        text = f"DECLARE @x XML = {repeated('<a/>', 1000)} SELECT @x.exist('{path}')"
        assert script_page(tx, text=text)["more"]
        assert has_begun.wait(PATIENCE)
        page = script_page(tx, cancel=True)
        while page["more"]:
            page = script_page(tx)
        assert page["output"] == [{"cancelled": True}]


def test_text_of_blanks_is_refused_as_a_number_without_backtracking(broker):
    assert tsql(broker, "SELECT TRY_CAST(SPACE(7999) + 'x' AS INT) n") == [(None,)]


@pytest.mark.parametrize("place", [0, 255, 258, 259, 260, 777, 5000])
def test_charindex_finds_a_match_across_its_windows(broker, place):
    text = "x" * place + "aBc" + "x" * 9
    assert tsql(broker, "SELECT CHARINDEX('AbC', @t) n", t=text) == [(place + 1,)]


def test_a_query_that_is_run_again_on_the_thread_is_charged_once(broker, monkeypatch):
    monkeypatch.setattr("brokerd.sql.session.frame.MAX_HELD", 150)
    slow = f"REPLACE({repeated('a', 40_000)} + value, 'b', '')"
    assert tsql(broker, f"SELECT COUNT({slow}) n FROM {numbers(100)}") == [(100,)]


def test_the_old_rows_of_temporary_tables_have_a_limit(broker, monkeypatch):
    monkeypatch.setattr(transaction, "MAX_UNDO", 5_000_000)
    create, updates = (
        "SELECT CAST('old' AS NVARCHAR(MAX)) a INTO #t",
        f"UPDATE #t SET a = {MEGABYTE}",
    )
    read = "SELECT LEN(a) FROM #t"
    assert script(broker, create, times(9, updates), read) == ([(1_000_000,)], [])
    outcome = script(broker, create, "BEGIN TRAN " + times(9, updates), "ROLLBACK", read)
    assert outcome == ([(3,)], [TOO_LARGE])


@little_memory
@pytest.mark.parametrize(
    "text",
    [
        " ".join(f"DECLARE @v{n} NVARCHAR(MAX) = {MEGABYTE}" for n in range(20)),
        "DECLARE @t TABLE (a NVARCHAR(MAX)) " + times(20, f"INSERT @t VALUES ({MEGABYTE})"),
        " ".join(f"DECLARE c{n} CURSOR FOR SELECT {MEGABYTE} OPEN c{n}" for n in range(20)),
        "DECLARE @t TABLE (a NVARCHAR(MAX)) INSERT @t EXEC ('"
        + times(10**6, f"SELECT {MEGABYTE}").replace("'", "''")
        + "')",
        f"SELECT {MEGABYTE} + value FROM {numbers(20)}",
        f"SELECT LEN(CONCAT({', '.join([MEGABYTE] * 20)}))",
        f"DECLARE @t TABLE (a CHAR(8000)) INSERT @t SELECT value FROM {numbers(3000)}",
        "SELECT 1" + ", 1" * 30_000,
    ],
    ids="variables table cursors exec result arguments padding batch".split(),
)
def test_all_that_a_session_holds_is_counted(broker, text):
    assert script(broker, text, "SELECT 1") == ([(1,)], [TOO_LARGE])


@little_memory
def test_what_a_session_has_let_go_is_not_counted(broker):
    body = (
        f"SET @s = {MEGABYTE} SELECT @s a INTO #t DECLARE c CURSOR FOR SELECT a FROM #t OPEN c "
        "DEALLOCATE c SELECT @s = a FROM #t DROP TABLE #t"
    )
    text = "DECLARE @s NVARCHAR(MAX) " + times(30, body) + "SELECT LEN(@s)"
    assert script(broker, text) == ([(1_000_000,)], [])


@little_memory
def test_sessions_share_the_limit_and_small_ones_still_run(broker):
    fill = "CREATE TABLE #t (a NVARCHAR(MAX)) " + times(9, f"INSERT #t VALUES ({MEGABYTE})")
    with ThreadPoolExecutor(1) as other, broker.transaction() as tx:
        tx.tsql(fill)
        assert isinstance(other.submit(tsql, broker, fill).exception(), DaemonBusy)
        assert other.submit(tsql, broker, "SELECT 1 n").result() == [(1,)]
        tx.tsql("DELETE #t")


def test_the_cache_of_programs_is_bounded_by_their_text():
    parsed = []
    cache = programs.ProgramCache(lambda text, variables: parsed.append(text))
    texts = [f"{n:16000}" for n in range(20)]
    for text in [*texts, texts[-1], texts[0]]:
        cache.parse(text, ())
    assert parsed == [*texts, texts[0]]


def test_a_query_lists_the_objects_once_however_many_it_looks_up(broker, monkeypatch):
    tsql(broker, " ".join(f"CREATE TABLE t{n} (a INT)" for n in range(20)))
    listings = spy(monkeypatch, inventory, "index")
    text = "SELECT COUNT(*) n FROM sys.tables WHERE OBJECT_NAME(OBJECT_ID(name)) = name"
    assert tsql(broker, f"{text} CREATE TABLE later (a INT) {text}") == [(21,)]
    assert len(listings) == 2


def test_a_child_gives_way_to_the_daemon(call_child):
    assert call_child(os.nice, 0) == 19
    assert call_child(os.getsid, 0) == os.getsid(0)  # niceness counts only within a session


def test_a_childs_time_is_booked_while_others_commit(broker, monkeypatch):
    charges = spy(monkeypatch, pace.Share, "note_work_elsewhere")
    tsql(broker, f"SELECT LEN(REPLACE({MEGABYTE}, 'x', 'yy')) n")
    assert charges
    commits, bookings = [], []
    timetable = pace.Pace(lambda: len(commits))
    timetable.book = lambda now, spent, stretch, is_short: bookings.append((spent, stretch))
    share = pace.Share(timetable)
    for _ in range(2):
        share.note_work_elsewhere(0.125)
        share.rest_after(0)
        commits.append("another's")
    assert bookings == [(0, 1), (0.125, 8)]


def test_the_rules_of_a_wide_table_may_be_compiled_off_the_loop(broker, monkeypatch):
    checks = spy(monkeypatch, work.Work, "check")
    columns = ", ".join(f"c{n} INT CHECK (c{n} > 0)" for n in range(400))
    tsql(broker, f"CREATE TABLE w ({columns})")
    assert checks


def test_the_limit_on_held_rows_names_string_split(broker, monkeypatch):
    monkeypatch.setattr("brokerd.sql.session.frame.MAX_HELD", 50)
    with pytest.raises(BrokerError, match=r"STRING_SPLIT.*a part of the input"):
        tsql(broker, f"SELECT COUNT(*) n FROM {numbers(100)}")


def test_a_view_that_is_too_large_names_a_cure_that_works(broker, monkeypatch):
    for service in ("shop", "billing"):
        broker.create_service(service)
    for _ in range(2):
        begin(broker, "x" * 6000)
        do(broker, "end", handle := broker.peek("billing")[0].dialog)
    monkeypatch.setattr("brokerd.sql.views.broker.MAX_RESULT", 10_000)
    count = "SELECT COUNT(*) n FROM sys.dead_letters"
    with pytest.raises(BrokerError, match=r"WHERE conversation_handle.*brokerd view dead_letters"):
        tsql(broker, count)
    assert tsql(broker, f"{count} WHERE conversation_handle = @h", h=handle) == [(1,)]


def test_a_session_stays_slowed_while_anothers_commit_waits_for_the_disk(monkeypatch):
    monkeypatch.setattr(pace, "_BUSY_FOR", 10)
    clock = iter([100, 200, 300])
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    commits, unsynced, bookings = [], [1], spy(monkeypatch, pace.Pace, "book")
    share = pace.Share(pace.Pace(lambda: len(commits), lambda: bool(unsynced)))
    commits.append("another's")
    share.rest_after(0.002)
    share.rest_after(0.002)
    unsynced.clear()
    share.rest_after(0.002)
    assert [stretch for _, _, _, stretch, _ in bookings] == [8, 8, 1]
