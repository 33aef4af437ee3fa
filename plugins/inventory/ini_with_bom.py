# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
name: ini_with_bom
short_description: An INI inventory that begins with a byte-order mark
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Some Windows editors put a byte-order mark at the start of a file, and Ansible's own INI plugin then rejects it.
  - This plugin removes the mark and then reads the file as INI. List it before C(ini) in C(enable_plugins).
"""

EXAMPLES = r"""
# In ansible.cfg:
#   [inventory]
#   enable_plugins = host_list, script, auto, yaml, gpuops.proxmox.ini_with_bom, ini, toml
"""

import codecs
import os

from ansible.plugins.inventory import ini


class InventoryModule(ini.InventoryModule):
    """Reads an INI inventory that begins with a byte-order mark."""

    NAME = "gpuops.proxmox.ini_with_bom"

    def verify_file(self, path: str) -> bool:
        """Whether the file begins with a byte-order mark. Any other file is left to Ansible's own plugin."""
        if not super().verify_file(path) or not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(3) == codecs.BOM_UTF8

    def _parse(self, *arguments: list[str]) -> None:
        *others, lines = arguments  # ansible-core 2.18 passes the path first
        super()._parse(*others, [line.removeprefix("\ufeff") for line in lines])
