"""Commands that only talk to a daemon need nothing that Windows lacks."""

import json
import subprocess
import sys

import click

from brokerd.cli import cli

#: These start a daemon or work on its files.
LOCAL = {"serve", "demo", "bench", "check", "restore", "compact"}
LOCAL |= {"cluster init", "cluster leave", "cluster rotate"}

WITHOUT_UNIX = """
import json, os, select, signal, sys

# Libraries choose their own Unix branches by the platform's name, so those are loaded first.
import asyncio, click, getpass, shutil, subprocess
click.progressbar([])

for name in "fcntl grp pty pwd resource syslog termios tty uvloop".split():
    sys.modules[name] = None
for module, names in {
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 SIGWINCH alarm",
    os: "O_DIRECTORY O_NOFOLLOW fork getuid geteuid killpg pread register_at_fork statvfs",
    select: "poll",
}.items():
    for name in names.split():
        delattr(module, name)

from brokerd.cli import main

for line in json.loads(sys.argv[1]):
    sys.argv = ["brokerd", *line.split()]
    try:
        main()
    except SystemExit as ended:
        print(f"\\n-> {line}: {ended.code or 0}")
"""

NO_ID = "00000000-0000-0000-0000-000000000000"
WORK = """
database create d; database alter d --disable; database list; database drop d
queue create q; queue alter q --poison off; queue list; queue drop q
service create shop; service create billing; service alter shop --idle-limit 1h; service list
service create s; service drop s
message-type create t; message-type alter t --validation json; message-type list
contract create c t=any; contract alter c t=any; contract list
contract drop c; message-type drop t
priority create p 9; priority alter p --remote-service x; priority list; priority drop p
route create r local; route alter r --service x; route list; route drop r
topic create o; topic subscribe o shop; publish billing o x; topic unsubscribe o shop; topic list
topic drop o; event-notification list
user create u; grant connect --to u; revoke connect --to u; user list; user alter u; user drop u
send shop billing x; post shop billing y; peek billing; next-group billing
state set g 1 --service shop; state get g --service shop; receive billing
work app:worker --until-idle; purge --queue shop; resolve; view services; status; diagnose
top --once --interval 0.1; export; apply shop.toml; sql -Q PRINT(1); sql script.sql
schedule create s @daily shop billing; schedule alter s --body x; schedule list; schedule drop s
post shop billing --delay 1h --label l x; cancel shop l
outbox init --sqlite o.db; outbox run --until-idle --sqlite o.db; outbox status --sqlite o.db
outbox retry --sqlite o.db; outbox adopt --moved --sqlite o.db
find x; causes; retry --all; discard --all; queue resume shop; redirect x shop
receive billing --exec echo; token create t --user admin; token list; token revoke t
link invite far; link list; link remove far; link export; link rotate; backup copy
"""
#: Each gets as far as the daemon, which refuses it.
REFUSED = f"""
end {NO_ID}; move {NO_ID} g; timer {NO_ID} 1s; retry 999; discard 999; kill 999
request shop billing x --timeout 0.01; event-notification create n none none
event-notification drop none; link join far junk; link trust far shop.toml
outbox forget none; link alter none --allow shop; link reset none
cluster status; cluster switch none
"""


def lines(text):
    return [line.strip() for line in text.strip().replace("\n", ";").split(";")]


def test_every_such_command_runs_without_unix(start_daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("BROKERD_URL", start_daemon(link="127.0.0.1:0").url)
    (tmp_path / "shop.toml").write_text("[services.audit]")
    (tmp_path / "script.sql").write_text("SELECT 1 AS one")
    (tmp_path / "app.py").write_text(
        "from brokerd_client import Worker\n"
        "worker = Worker('billing')\n"
        "worker.on('DEFAULT')(lambda tx, message: None)\n"
    )
    every = lines(WORK) + lines(REFUSED)
    command = [sys.executable, "-c", WITHOUT_UNIX, json.dumps(every)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr
    ends = [line[3:] for line in done.stdout.splitlines() if line.startswith("-> ")]
    expected = [f"{line}: {int(line in lines(REFUSED))}" for line in every]
    assert ends == expected, done.stderr
    for name, found in cli.commands.items():
        verbs = found.commands if isinstance(found, click.Group) else [""]
        for verb in verbs if name not in LOCAL else ():
            is_tried = any(f"{line} ".startswith(f"{name} {verb}") for line in every)
            assert is_tried or f"{name} {verb}" in LOCAL, (name, verb)
