"""The command that `receive --exec` runs."""

import json
import os
import subprocess

from brokerd_client import Message


def run_for_each(command: str, messages: list[Message]) -> str | None:
    """Why it failed, if it did. A message reaches it only by stdin and variables, as data."""
    for message in messages:
        if message.is_end:
            continue
        environment = os.environ | _variables(message)
        try:
            status = subprocess.run(
                command, shell=True, input=message.body, env=environment
            ).returncode
        except OSError as error:
            return f"The command could not be started: {error.strerror}."
        if status:
            how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            return f"The command {how}."
    return None


def _variables(message: Message) -> dict[str, str]:
    values = {
        "ID": message.id,
        "TYPE": message.type,
        "FROM": message.from_service,
        "TO": message.to_service,
        "DIALOG": message.dialog,
        "GROUP": message.group_name or message.group,
        "ATTEMPTS": message.attempts,
        "HEADERS": json.dumps(message.headers, default=bytes.hex),
    }
    # A variable cannot hold a zero byte, and a group's name can.
    return {f"MESSAGE_{name}": str(value).replace("\0", "\\0") for name, value in values.items()}
