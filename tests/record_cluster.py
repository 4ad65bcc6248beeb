"""Records a cluster's tables in PostgreSQL, for later versions to serve. It takes the number."""

import lzma
import subprocess
import sys
import tempfile
from pathlib import Path

from brokerd.bench.clusters import ChildCluster
from brokerd.bench.postgres import find_programs, replicated_postgres
from brokerd_client import connect
from record_formats import FOLDER
from support.helpers import do

NAME = "recorded"
KEY = "brokerd-cluster-key-" + "A" * 43
BODIES = [b"first", b"second"]


def main(version):
    with replicated_postgres() as servers, tempfile.TemporaryDirectory() as directory:
        cluster = ChildCluster(Path(directory), servers.url, size=1, name=NAME)
        cluster.key.write_text(KEY)
        cluster.initialise()
        cluster.start()
        try:
            with connect(cluster.url) as broker:
                broker.create_service("billing")
                for body in BODIES:
                    do(broker, "post", "billing", "billing", body)
                do(
                    broker,
                    "tsql",
                    "CREATE TABLE t (name nvarchar(9) UNIQUE) INSERT t VALUES (N'thé')",
                )
        finally:
            cluster.nodes[0].stop()
        dump = [find_programs() / "pg_dump", "-n", NAME, "--no-owner", servers.primary.dsn]
        with lzma.open(FOLDER / f"cluster-{version}.sql.xz", "xb") as file:
            file.write(subprocess.check_output([*dump, "--exclude-table-data=*.nodes"]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
