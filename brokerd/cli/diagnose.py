"""`brokerd diagnose`."""

from typing import Any

import click

from brokerd.cli.common import broker, json_option
from brokerd.cli.output import say, show_json


@click.command()
@click.argument("from_service", metavar="[FROM", required=False)
@click.argument("to_service", metavar="TO]", required=False)
@click.option("--contract", help="With FROM and TO: the contract that they will use.")
@click.option("--user", help="With FROM and TO: also check this user's grants.")
@click.option("--dialog", type=click.UUID, help="Look at this dialog only.")
@json_option
def diagnose(from_service: str | None, to_service: str | None, as_json: bool, **scope: Any) -> None:
    """Say why messages are stuck, and what cures it. Exits with 1 if it finds anything."""
    findings = broker().diagnose(from_service, to_service, **scope)
    if as_json:
        show_json(findings)
    elif not findings:
        say("Nothing is wrong.")
    else:
        for finding in findings:
            say(f"{finding['kind']}: {finding['cause']}", f"    cure: {finding['cure']}")
    if findings:
        click.get_current_context().exit(1)


COMMANDS = [diagnose]
