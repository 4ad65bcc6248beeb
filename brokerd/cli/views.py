"""`brokerd view`."""

from typing import Any

import click

from brokerd.cli.common import PAIR, broker, json_option
from brokerd.cli.output import show_rows

# The wide views show these in a table, unless --columns says otherwise.
_USUAL_COLUMNS = {
    "conversation_endpoints": "conversation_handle,service,far_service,is_initiator,state,unread",
    "transmission_queue": "from_service_name,to_service_name,message_body,transmission_status",
    "dead_letters": "id,from_service_name,to_service_name,message_body,reason",
    "failing_messages": "id,queue,attempts,retry_time,is_parked,message_body,last_failure",
}


@click.command()
@click.argument("name")
@click.option("--where", type=PAIR, multiple=True, help="Only rows whose column has this value.")
@click.option("--limit", type=click.IntRange(0), help="The most rows to show.")
@click.option("--offset", type=click.IntRange(0), default=0, help="Rows to skip first.")
@click.option("--columns", metavar="A,B,...", help="The columns to show, or `all`.")
@json_option
def view(
    name: str,
    where: tuple[tuple[str, str], ...],
    limit: int | None,
    offset: int,
    columns: str | None,
    as_json: bool,
) -> None:
    """Show a view, such as conversation_endpoints, transmission_queue or dead_letters."""
    tests: dict[str, Any] = dict(where)
    if len(tests) < len(where) or {"limit", "offset", "body_limit"} & set(tests):
        raise click.UsageError("--where takes each of the view's columns at most once.")
    rows = broker().view(name, limit=limit, offset=offset, **tests)
    if columns is None and not as_json:
        columns = _USUAL_COLUMNS.get(name.lower().removeprefix("sys."))
    if rows and columns is not None and columns != "all":
        chosen = [column.strip() for column in columns.split(",")]
        if unknown := [column for column in chosen if column not in rows[0]]:
            raise click.UsageError(f"There is no column {unknown[0]!r}; try: {', '.join(rows[0])}.")
        rows = [{column: row[column] for column in chosen} for row in rows]
    show_rows(rows, as_json)


COMMANDS = [view]
