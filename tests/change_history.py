"""Runs a script whose trigger keeps a history: its table is empty at first, then has three rows."""

import json
import subprocess
import sys

from brokerd.throwaway import throwaway_daemon

with throwaway_daemon() as daemon:
    command = [sys.executable, "-m", "brokerd", "--url", daemon.url, "sql", "--json", sys.argv[1]]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
assert [len(rows) for rows in results] == [0, 0, 0, 3], results
print(*(row["XMLHistory"] for row in results[-1]), sep="\n")
