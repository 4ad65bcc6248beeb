"""One daemon for a whole module, for tables of small cases."""

import pytest

from brokerd.testing import temporary_broker
from support.sql_scripts import script


@pytest.fixture(scope="module")
def module_broker():
    with temporary_broker() as broker:
        yield broker


@pytest.fixture(scope="module")
def outcome(module_broker):
    """Runs batches in a session of their own. Gives ("error", number) for the first error, and
    otherwise the last result: as one value if it has only one, and else as a list of tuples.
    """

    def run(*batches):
        rows, errors = script(module_broker, *batches)
        if errors:
            return "error", errors[0]
        return rows[0][0] if len(rows) == len(rows[0] if rows else "x") == 1 else rows

    return run
