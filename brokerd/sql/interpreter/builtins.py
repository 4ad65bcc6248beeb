"""All the functions that read the session, the clock or the catalog."""

from brokerd.sql.compile.binder import check_count
from brokerd.sql.interpreter import (
    catalog_functions,
    properties,
    security_functions,
    session_functions,
)
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import Type

BUILTINS = {
    **session_functions.BUILTINS,
    **catalog_functions.BUILTINS,
    **security_functions.BUILTINS,
    **properties.BUILTINS,
}


def signature(name: str, given: list[Type]) -> tuple[Signature, int] | None:
    found = BUILTINS.get(name)
    if found is None:
        return None
    check_count(name, len(given), len(found.takes) - found.optional, len(found.takes))
    takes = found.takes[: len(given)]
    return Signature(takes, found.gives, found.apply, found.takes_null), found.flags
