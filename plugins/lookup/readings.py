# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
name: readings
short_description: The GPUs that a role of this collection has just read for its verdict
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. It leaves out what an earlier role has registered on the same host.
options:
  _terms:
    description: With V(failed), only the readings of a step that has failed.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Show the readings
  ansible.builtin.debug:
    msg: "{{ query('gpuops.proxmox.readings') }}"
"""

RETURN = r"""
_list:
  description: One mapping per GPU, with its C(used_mib) and C(limit_mib).
  type: list
  elements: dict
"""

from collections.abc import Mapping
from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._play.node import registered_steps
from ..plugin_utils._settings.host import plain


class LookupModule(LookupBase):
    """Takes them from the registered results."""

    def run(self, terms: list[str], variables: Mapping[str, Any] | None = None, **kwargs: Any) -> list[dict[str, Any]]:
        steps = (step for step in registered_steps(variables or {}) if step["failures"] or "failed" not in terms)
        return [plain(row) for step in steps for row in step.get("readings", ())]
