"""Halves the time it takes a node to import the rest of this folder. Importing it is all that is needed.

Ansible sends a module as a zip of sources, and Python compiles each of them twice: once just to learn its file name.
"""

from __future__ import annotations

import os
import sys
from zipimport import zipimporter

_FOLDER = os.path.dirname(__file__)


class _Importer(zipimporter):
    def get_filename(self, fullname: str) -> str:
        return os.path.join(_FOLDER, f"{fullname.rpartition('.')[2]}.py")


if isinstance(sys.path_importer_cache.get(_FOLDER), zipimporter):
    sys.path_importer_cache[_FOLDER] = _Importer(_FOLDER)
