"""Real nodes, on a real PostgreSQL with a synchronous replica."""

import os
from contextlib import ExitStack

import pytest

from brokerd.bench.clusters import ChildCluster
from brokerd.bench.postgres import find_programs, replicated_postgres
from brokerd_client import connect
from support.clusters import let_nodes_import_support

_NEEDS_POSTGRES = "BROKERD_TESTS_NEED_POSTGRES" in os.environ


@pytest.fixture(scope="package")
def servers():
    if find_programs() is None:
        assert not _NEEDS_POSTGRES, "PostgreSQL is not installed"
        pytest.skip("PostgreSQL is not installed")
    let_nodes_import_support()
    with replicated_postgres() as started:
        yield started


@pytest.fixture
def make_cluster(servers, tmp_path):
    """A cluster that is neither initialised nor started."""
    with ExitStack() as stack:

        def make(*flags, size=2):
            made = ChildCluster(tmp_path, servers.url, "--failover-timeout=2", *flags, size=size)
            stack.callback(made.kill)
            return made

        yield make


@pytest.fixture
def cluster(make_cluster):
    """Its first node is the primary."""
    made = make_cluster()
    made.initialise()
    made.start()
    return made


@pytest.fixture
def broker(cluster):
    with connect(cluster.url) as connected:
        connected.create_service("shop")
        connected.create_service("billing")
        yield connected
