"""Keeps this collection's bytecode on the node until it reboots.

A module arrives as a zip file of sources. Python compiles those on every call, and from 3.10 on twice.
"""

from __future__ import annotations

import marshal
import sys
from contextlib import suppress
from importlib.util import source_hash
from types import CodeType
from typing import cast
from zipimport import zipimporter

from .._core.run_folder import RUN_FOLDER, write_run_file


class _CachingImporter(zipimporter):
    """Names each copy by a hash of its source and Python's version, so that none can be stale."""

    def _member(self, fullname: str) -> str:
        return self.prefix + fullname.rpartition(".")[2] + ("/__init__.py" if self.is_package(fullname) else ".py")

    def get_filename(self, fullname: str) -> str:
        """Finds a module's path. The original compiles the module for that."""
        return f"{self.archive}/{self._member(fullname)}"

    def get_code(self, fullname: str) -> CodeType:
        """Loads a module's bytecode, or compiles and keeps it."""
        member = self._member(fullname)
        source = self.get_data(member)
        name = f"{source_hash(member.encode() + source).hex()}.bytecode"
        with suppress(OSError, EOFError, TypeError, ValueError), open(f"{RUN_FOLDER}/{name}", "rb") as file:
            return cast(CodeType, marshal.loads(file.read()))
        code = compile(source, member, "exec", dont_inherit=True)
        with suppress(OSError):  # it only saves time
            write_run_file(name, marshal.dumps(code))
        return code


def keep_bytecode() -> None:
    """Has the imports that follow use the cache, if they come from the zip file that this file came from."""
    loader = __spec__.loader
    if not isinstance(loader, zipimporter):
        return

    def importer_for(path: str) -> zipimporter:
        if not path.startswith(loader.archive):
            raise ImportError  # Python then asks its other hooks
        return _CachingImporter(path)

    sys.path_hooks.insert(0, importer_for)
    for known in [path for path in sys.path_importer_cache if path.startswith(loader.archive)]:
        del sys.path_importer_cache[known]
