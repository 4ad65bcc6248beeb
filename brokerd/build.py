"""Whether this copy of brokerd is compiled. hatch_build.py makes that build."""

from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec

_engine = find_spec("brokerd.engine.core")
IS_COMPILED = _engine is not None and isinstance(_engine.loader, ExtensionFileLoader)
BUILD = "compiled" if IS_COMPILED else "pure"
