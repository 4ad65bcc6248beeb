"""Records a backup whose indexes are in the order of the running Python's Unicode data.

In tests/formats, unicode-14.zip and unicode-16.zip are from the first release, on Python 3.11 and
3.14. Never rewrite them.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from brokerd.testing import ThreadDaemon
from brokerd_client import connect

#: Unicode 16 added U+A7CB, as the capital of U+0264. Before it, a sigma in front of it was final.
NEW = "\ua7cb"
NAMES = [NEW, f"{NEW}z", *map(chr, range(0x4E00, 0x4E40)), f"a\u03a3{NEW}", f"a\u03c2{NEW}", "thé"]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        daemon = ThreadDaemon(Path(directory))
        daemon.start()
        with connect(daemon.url) as broker, broker.transaction() as tx:
            tx.tsql("CREATE TABLE Words (Name NVARCHAR(9) PRIMARY KEY, Raw BINARY(2), n INT)")
            tx.tsql("CREATE UNIQUE INDEX Counted ON Words (Raw, Name) WHERE n > 0")
            tx.tsql("CREATE TABLE Plain (Name NVARCHAR(9) UNIQUE) INSERT Plain VALUES (N'thé')")
            for name in {name.lower(): name for name in NAMES}.values():
                tx.tsql("INSERT Words VALUES (@name, 0x01, 1)", name=name)
        backup = [sys.executable, "-m", "brokerd", "--url", daemon.url, "backup", sys.argv[1]]
        subprocess.run(backup, check=True)
        daemon.stop()
