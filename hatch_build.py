"""Compiles the modules that pyproject.toml lists with mypyc, when a wheel is built.

The wheel keeps their source, for type checkers and logs. Python loads the compiled one first.
"""

import os
import shlex
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The build has none of the dependencies, and must come out the same if it has.
_MYPY_OPTIONS = ["--config-file=", "--no-site-packages", "--ignore-missing-imports"]
_MYPY_OPTIONS += ["--follow-imports=silent", "--cache-dir", os.devnull]
_CURE = "brokerd could not be compiled. Set BROKERD_PURE=1 to install it uncompiled."


class Compile(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        return list(self.config["needs"]) if _should_compile() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable" or not _should_compile():
            return
        self._directory = TemporaryDirectory(prefix="brokerd-build-")
        work = Path(self._directory.name)
        self._copy_sources(work)
        try:
            with chdir(work):
                _compile(self._sources(work))
        except (Exception, SystemExit) as error:
            raise RuntimeError(_CURE) from error
        for path in (work / "built").rglob("*.so"):
            build_data["force_include"][str(path)] = str(path.relative_to(work / "built"))
        build_data.update(pure_python=False, infer_tag=True)

    def _copy_sources(self, work: Path) -> None:
        """The packages go side by side, as they are in the wheel."""
        for package in self.build_config.packages:
            (work / Path(package).name).symlink_to(Path(self.root, package))

    def _sources(self, work: Path) -> list[str]:
        def matches(patterns: list[str]) -> set[str]:
            return {str(path.relative_to(work)) for one in patterns for path in work.glob(one)}

        wanted = matches(self.config["compile"]) - matches(self.config["except"])
        return sorted(path for path in wanted if not path.endswith("__init__.py"))


def _should_compile() -> bool:
    """Unless it is turned off, or there is no C compiler that finds Python's headers."""
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    if os.environ.get("BROKERD_PURE", "0") not in ("", "0") or not compiler:
        return False
    options = ["-I", sysconfig.get_path("include"), "-fsyntax-only", "-x", "c", "-"]
    try:
        probe = b"#include <Python.h>\n"
        subprocess.run([*shlex.split(compiler), *options], input=probe, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def _throw_one_argument(runtime: Path) -> None:
    """mypyc passes an exception into an `await` or a `yield from` in a form that Python 3.12
    deprecates. Where warnings are errors, the warning would take the exception's place.

    This mends our copy of its runtime. See https://github.com/mypyc/mypyc/issues/1214.
    """
    source = runtime.read_bytes()
    runtime.write_bytes(source.replace(b"(_m, type, value, traceback, NULL)", b"(_m, value, NULL)"))


def _compile(sources: list[str]) -> None:
    from mypyc.build import mypycify
    from setuptools import Distribution
    from setuptools.command.build_ext import build_ext

    class InParallel(build_ext):  # type: ignore[misc]
        """setuptools compiles an extension's files one by one, and all of ours are in one."""

        def build_extension(self, extension: Any) -> None:
            whole = type(self.compiler).compile

            def by_file(files: list[str], **options: Any) -> list[str]:
                def one(file: str) -> list[str]:
                    return list(whole(self.compiler, [file], **options))

                with ThreadPoolExecutor(os.cpu_count()) as pool:
                    return [made for objects in pool.map(one, files) for made in objects]

            self.compiler.compile = by_file
            super().build_extension(extension)

    extensions = mypycify(
        [*_MYPY_OPTIONS, *sources],
        opt_level="1",
        debug_level="0",
        multi_file=True,
        group_name="brokerd",
    )
    _throw_one_argument(Path("build/misc_ops.c"))
    command = InParallel(Distribution({"ext_modules": extensions}))
    command.build_lib = "built"
    command.ensure_finalized()
    command.run()
