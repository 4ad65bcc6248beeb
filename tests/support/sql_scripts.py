"""Runs T-SQL through `tx.tsql`, or in a session of its own as `brokerd sql` does."""

from brokerd_client.internal import script_page
from support.helpers import do


def tsql(broker, text, /, **variables):
    """In a transaction of its own. Returns the last result's rows as tuples."""
    return [tuple(row.values()) for row in do(broker, "tsql", text, **variables)]


def script(broker, *batches):
    """Returns the last result's rows as tuples, and each error's number."""
    rows, errors = [], []
    with broker.transaction() as tx:
        for text in batches:
            for item in output(tx, text):
                if "columns" in item:
                    rows = []
                rows += map(tuple, item.get("rows", ()))
                errors += [item["error"]["number"]] if "error" in item else []
    return rows, errors


def output(tx, text):
    page = script_page(tx, text=text)
    yield from page["output"]
    while page["more"]:
        page = script_page(tx)
        yield from page["output"]
