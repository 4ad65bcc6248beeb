"""Adds `brokerd_protocol` and the licence to a build of the client alone."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class IncludeProtocol(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """A checkout has them outside this folder, and a source distribution within it."""
        root = Path(self.root)
        is_checkout = not (root / "PKG-INFO").exists()
        protocol = (root.parent / "protocol" if is_checkout else root) / "brokerd_protocol"
        licence = (root.parent if is_checkout else root) / "LICENSE"
        build_data["force_include"][str(protocol)] = protocol.name
        folder = "" if self.target_name == "sdist" else "brokerd_client/"
        build_data["force_include"][str(licence)] = folder + licence.name
