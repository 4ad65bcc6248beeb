"""What needs two sessions, a restart or sqlcmd, by the pages of Microsoft's reference."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokerd.cli import main
from brokerd_client import BrokerError, connect
from support.statement_tables import transcript

MODES = ("IntentShared", "Shared", "Update", "IntentExclusive", "Exclusive")


@pytest.fixture
def pair(module_broker):
    with module_broker.transaction() as one, module_broker.transaction() as other:
        yield one, other


@pytest.fixture
def run_sql(module_broker, monkeypatch, capsys):
    """Gives the words that `brokerd sql` printed, and its status."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["brokerd", "--url", module_broker.url, "sql", *arguments])
        with pytest.raises(SystemExit) as caught:
            main()
        return " ".join(capsys.readouterr().out.split()), caught.value.code or 0

    return run


def lock(tx, name, mode="Exclusive", wait="NULL"):
    call = f"sp_getapplock '{name}', '{mode}', 'Transaction', {wait}"
    return transcript(
        tx, f"IF @@TRANCOUNT = 0 BEGIN TRAN DECLARE @r int EXEC @r = {call} SELECT @r"
    )


def until(is_so):
    deadline = time.monotonic() + 10
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_waiting(outcome):
    return outcome("SELECT COUNT(*) FROM sys.dm_exec_requests WHERE status = 'suspended'")


@pytest.mark.parametrize(
    ("held", "allowed"),
    list(zip(MODES, ["yyyyn", "yyynn", "yynnn", "ynnyn", "nnnnn"], strict=True)),
)
def test_modes_of_application_locks(pair, held, allowed):
    assert lock(pair[0], held, held) == "0"
    for mode, answer in zip(MODES, allowed, strict=True):
        assert lock(pair[1], held, mode, wait=0) == ("0" if answer == "y" else "-1")
        transcript(pair[1], "ROLLBACK")


def test_a_wait_for_an_application_lock_times_out_and_keeps_the_transaction(pair):
    assert lock(pair[0], "a") == "0"
    assert lock(pair[1], "a", wait=30) == "-1"
    transcript(pair[1], "SET LOCK_TIMEOUT 30")
    assert lock(pair[1], "a") == "-1"
    test = "APPLOCK_TEST('public', 'a', 'Shared', 'Transaction')"
    assert transcript(pair[1], f"SELECT @@TRANCOUNT, {test}") == "1,0"


@pytest.mark.parametrize(("first", "second", "mode"), ["bcX", "ddS"], ids=["crossed", "upgrade"])
def test_a_deadlock_of_application_locks_is_only_a_status(pair, outcome, first, second, mode):
    one, other = pair
    held = "Shared" if mode == "S" else "Exclusive"
    assert lock(one, first, held) == lock(other, second, held) == "0"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(lock, one, second, wait=20_000)
        until(lambda: is_waiting(outcome))
        assert lock(other, first, wait=20_000) == "-3"
        assert transcript(other, "SELECT @@TRANCOUNT ROLLBACK") == "1"
        assert waiting.result() == "1"


def test_an_application_lock_of_a_transaction_needs_one(pair):
    said = transcript(pair[0], "DECLARE @r int EXEC @r = sp_getapplock 'e', 'Shared' SELECT @r")
    assert said.endswith("| -999")
    assert lock(pair[0], "e", "Sole").endswith("| -999")


@pytest.mark.parametrize(("aborts", "open_after"), [("OFF", 1), ("ON", 0)])
def test_lock_timeout_ends_the_statement(pair, aborts, open_after):
    one, other = pair
    transcript(one, f"CREATE TABLE t{aborts} (k int) BEGIN TRAN INSERT t{aborts} VALUES (1)")
    text = f"SET LOCK_TIMEOUT 20 SET XACT_ABORT {aborts} BEGIN TRAN DELETE t{aborts}"
    assert transcript(other, f"{text} GO SELECT @@TRANCOUNT") == f"error 1222 | {open_after}"


def test_kill_rolls_back_and_frees_locks(module_broker):
    with module_broker.transaction() as killer:
        with pytest.raises(BrokerError), module_broker.transaction() as victim:
            spid = transcript(victim, "CREATE TABLE killed (k int) SELECT @@SPID")
            assert lock(victim, "f") == "0"
            transcript(victim, "INSERT killed VALUES (1)")
            assert transcript(killer, f"KILL {spid}") == "nothing"
            transcript(victim, "COMMIT")
        assert lock(killer, "f", wait=5000) in ("0", "1")
        assert transcript(killer, "SELECT * FROM killed") == "empty"


def test_only_start_up_procedures_run_after_a_restart(daemon):
    def run(text):
        with connect(daemon.url) as broker, broker.transaction() as tx:
            return transcript(tx, text)

    run("CREATE TABLE ran (name char(1)) GO CREATE PROC c @a int AS RETURN")
    for name in "ab":
        run(
            f"CREATE PROC {name} AS INSERT ran VALUES ('{name}') GO sp_procoption {name}, startup, 'on'"
        )
    assert run("sp_procoption 'c', 'startup', 'on'") == "error 15399"
    assert run("sp_procoption 'b', 'startup', 'off' SELECT * FROM ran") == "empty"
    run("ALTER PROC a AS INSERT ran VALUES ('z')")
    daemon.restart()
    until(lambda: run("SELECT * FROM ran") != "empty")
    assert run("SELECT *, OBJECTPROPERTY(OBJECT_ID('a'), 'ExecIsStartup') FROM ran") == "z,1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_sqlcmd_variables_in_files(module_broker, command, tmp_path, encoding, newline):
    text = ':SetVar Who "é ""b"""\n  :SETVAR n 2\nGO\nPRINT N\'$(WHO) $(n) $(given)\'\n'
    path = tmp_path / "script.sql"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    printed = command("--url", module_broker.url, "sql", "-v", "N=1", "-v", "given=a=b", path)
    assert printed == 'é "b" 2 a=b\n'


@pytest.mark.parametrize(
    ("text", "printed", "status"),
    [
        (":On Error EXIT\r\nPRINT 1 / 0 PRINT 1\r\nGO\r\nPRINT 2", "1", 1),
        (":on error exit\n:on error ignore\nPRINT 1 / 0\nGO\nPRINT 2", "2", 1),
        (":on error exit\nRAISERROR('a', 10, 1)\nGO\nPRINT 2", "a 2", 0),
        (":setvar a 1\nPRINT $(a)\n:setvar a 2\nPRINT $(a)", "1 2", 0),
        (":setvar a 1\n:setvar a\nPRINT $(a)\nGO\nPRINT 2", "2", 1),
        (":setvar a 1\nPRINT $(a)\n:setvar a\n", "1", 0),
        ("PRINT $(a)\n:setvar a 1\n", "", 1),
        (':setvar a ""\nPRINT 1$(a)2 -- $(b)', "12", 0),
        ("/*\n:setvar a 1\n*/ PRINT '$(a)'", "$(a)", 0),
        (":setvar n 2\nPRINT 1\nGO $(n)", "", 1),
        (":r other.sql\nPRINT 1", "", 1),
        ("RAISERROR('a', 20, 1) WITH LOG\nGO\nPRINT 2", "", 1),
    ],
)
def test_sqlcmd_commands(run_sql, text, printed, status):
    assert run_sql("-Q", text) == (printed, status)


def test_variables_can_be_turned_off(run_sql):
    assert run_sql("-x", "-Q", "PRINT '$(a)'") == ("$(a)", 0)
    assert run_sql("-x", "-v", "a=1", "-Q", "PRINT 1") == ("", 2)
