"""Which version and which build of brokerd this is."""

from functools import cache
from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec

_engine = find_spec("brokerd.engine.core")
IS_COMPILED = _engine is not None and isinstance(_engine.loader, ExtensionFileLoader)
BUILD = "compiled" if IS_COMPILED else "pure"


@cache
def version() -> str:
    from importlib import metadata  # which would slow the start of every command

    return metadata.version("brokerd")
