"""Repairs, searches, tokens and the options that every command shares."""

import os
import pty
import subprocess
import sys

import pytest

from brokerd.cli import cli, root
from brokerd_client import connect
from support.helpers import PATIENCE, begin, column, dead, do, drain, fail, take, texts

BROKERD = [sys.executable, "-m", "brokerd"]


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        broker.alter_queue("billing", poison="dead_letter", max_attempts=1)
        yield broker


@pytest.fixture
def run(daemon, broker, command):
    return lambda line, *more, **options: command(
        *line.split(), *more, "--url", daemon.url, **options
    )


def bury(broker, *bodies, reason="KeyError: 'sku'"):
    for body in bodies:
        do(broker, "post", "shop", "billing", body, headers={"tenant": body})
        fail(broker, reason=reason)


def test_from_causes_to_a_retry(run, broker):
    bury(
        broker,
        "a",
        "b",
        reason='Traceback (most recent call last):\n  File "x", line 1\nOSError: \x1b[2J',
    )
    bury(broker, "c")
    _, first, second = run("causes").splitlines()
    assert first.split()[:2] == ["2", "OSError:"] and "KeyError" in second
    assert 'File "x"' in (whole := run("causes --traceback")) and "\x1b" not in whole
    assert [(row["place"], row["body"]) for row in run("find B --since 1h --json")] == [
        ("dead", "b")
    ]
    assert run("find nothing --json") == [] and "KeyError" in run("find --header tenant=c")
    assert run("retry --dry-run --cause", first.split()[-1]) == "Would retry 2 dead letters.\n"
    assert run("retry --queue billing --reason oserror --json")["messages"] == 2
    assert [row["body"] for row in run("peek billing --header tenant=b --json")] == ["b"]
    for line in ("discard", "discard --queue=", "discard 1 --all", "discard --all --since x"):
        run(line, status=2)
    assert run("discard --all") == "Discarded 1 dead letter.\n"
    assert texts(drain(broker)) == ["a", "b"] and dead(broker) == []


def test_a_terminal_is_asked_before_a_discard_and_shown_progress(daemon, broker):
    bury(broker, "a")
    for answer, status, left in ((b"n\n", 130, ["a"]), (b"y\n", 0, [])):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        words = [*BROKERD, "discard", "--all", "--data", daemon.settings.data]
        done = subprocess.run(words, stdin=theirs, stdout=theirs, stderr=theirs, timeout=PATIENCE)
        shown = os.read(ours, 65536).decode()
        assert (done.returncode, dead(broker)) == (status, left)
        assert "Delete 1 dead letter for good?" in shown and "100%" in shown
        os.close(ours), os.close(theirs)


def test_resume_redirect_and_purge(run, broker):
    broker.alter_queue("billing", poison="park")
    bury(broker, "parked")
    begin(broker, "one", "two", target="biling")
    begin(broker, "lost", target="retired")
    assert run("queue resume billing") == "Woke 1 failing message.\n"
    assert run("redirect biling billing --dry-run") == "Would redirect 1 dialog with 2 messages.\n"
    assert run("redirect biling billing") == "Redirected 1 dialog with 2 messages.\n"
    assert run("purge --to retired") == "Purged 1 dialog with 1 message.\n"
    assert sorted(texts(drain(broker))) == ["one", "parked", "two"]


def test_exec_commits_only_if_the_command_succeeds(run, broker, tmp_path):
    broker.alter_queue("billing", poison="off")
    do(broker, "end", begin(broker, "$(touch no)", "b", target_group="g; touch no"))
    assert "status 3" in run("receive billing --reply x --exec", "exit 3", status=1)
    assert "status 3" in broker.peek("billing")[0].last_failure and take(broker, "shop") == []
    run("receive billing --exec", f'cd {tmp_path}; (cat; echo " $MESSAGE_GROUP") >> out')
    assert (tmp_path / "out").read_text() == "$(touch no) g; touch no\nb g; touch no\n"
    assert broker.peek("billing") == [] and not (tmp_path / "no").exists()


def test_help_lists_every_command_once_under_its_task(command):
    listed = " ".join(root.TASKS.values()).split()
    assert sorted(listed) == sorted(cli.commands) and "Repair:\n  retry" in command("--help")


def test_the_daemon_is_named_before_or_after_the_command(daemon, broker, command, monkeypatch):
    data = daemon.settings.data
    broker.create_database("other")
    monkeypatch.setenv("BROKERD_URL", "brokerd:no")
    command("service", "create", "a", "--data", data, "--database", "other")
    command("--data", data, "service", "--database", "other", "create", "b")
    listed = command(
        "--database",
        "master",
        "service",
        "list",
        "--url",
        daemon.url,
        "--database",
        "other",
        "--json",
    )
    assert [row["name"] for row in listed] == ["a", "b"]
    assert str(data) in command("--data", data, "check")
    assert str(data) in command("cluster", "--data", data, "leave", "--force", status=1)
    command("status", "--data", data, "--url", daemon.url, status=2)
    command("check", "--url", daemon.url, status=2)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("peek b", ["billing"]),
        ("retry --queue ", ["billing", "shop"]),
        ("post shop s", ["shop"]),
        ("queue resume s", ["shop"]),
        ("queue create s", []),
        ("grant send --to a", ["ada"]),
        ("redirect b", ["billing"]),
        ("view dead", ["dead_letters"]),
        ("--url brokerd:no peek ", []),
    ],
)
def test_the_shell_completes_names(daemon, broker, command, monkeypatch, line, wanted):
    broker.create_user("ada", "lovelace")
    words = f"brokerd {line}"
    asking = {
        "_BROKERD_COMPLETE": "bash_complete",
        "COMP_WORDS": words,
        "COMP_CWORD": words.count(" "),
    }
    for name, value in (asking | {"BROKERD_URL": daemon.url}).items():
        monkeypatch.setenv(name, str(value))
    assert command().split() == [f"plain,{name}" for name in wanted]


def test_a_grant_on_an_unknown_name_stands_with_a_warning(daemon, broker):
    broker.create_user("ada", "lovelace")
    words = [*BROKERD, "grant", "send", "--to", "ada", "--url", daemon.url, "--service"]
    said = [
        subprocess.run([*words, name], capture_output=True, check=True).stderr
        for name in ("biling", "billing")
    ]
    assert b"Did you mean 'billing'?" in said[0] and said[1] == b""
    assert column(broker, "grants", "service") == ["biling", "billing"]


def test_apply_leaves_the_routes_of_a_link(sites, command, tmp_path):
    sites.shop.create_route("own", "link://office", service="other")
    (file := tmp_path / "shop.toml").write_text("[services.shop]")
    command("apply", file, "--drop", "--url", sites.shop_daemon.url)
    assert column(sites.shop, "routes", "name") == ["AutoCreatedLocal", "office/billing"]


def test_csv_keeps_formulas_as_text_and_numbers_exact(run):
    query = "SELECT '=1+1' AS [@a], ' +cmd' b, '-x' c, CHAR(9) d, -5 e, -1.50 f, '-5' g, 'a=b' h"
    assert run("sql --csv -Q", query) == "'@a,b,c,d,e,f,g,h\n'=1+1,' +cmd,'-x,'\t,-5,-1.50,-5,a=b\n"
    assert run("sql --json -Q", query)[0][0]["@a"] == "=1+1"
