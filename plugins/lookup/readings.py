# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
name: readings
short_description: The readings of the GPUs that a run of this collection's roles has just taken
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection.
  - Leaves out a node whose step has failed, and a reset that was only planned.
options:
  _terms:
    description: The nodes.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Show the readings
  ansible.builtin.debug:
    msg: "{{ query('gpuops.proxmox.readings', inventory_hostname) }}"
"""

RETURN = r"""
_list:
  description: One mapping per container, as the module returned it, with the name of its C(node).
  type: list
  elements: dict
"""

from collections.abc import Mapping
from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._run.member import current_run
from ..plugin_utils._run.run_store import RunStore

_READING_STEPS = ("verify", "reset", "replace", "resume")  # in check mode only the first takes a verdict


class LookupModule(LookupBase):
    """Reads them from the run's state."""

    def run(self, terms: list[str], variables: Mapping[str, Any] | None = None, **kwargs: Any) -> list[dict[str, Any]]:
        run = current_run(variables or {})
        if not run:
            return []
        readings: list[dict[str, Any]] = []
        for name in terms:
            state = RunStore(run["folder"]).load(name)
            if not state or state["run"]["token"] != run["token"]:
                continue
            for step in _READING_STEPS[: 1 if run["check_mode"] else None]:
                result = state["results"].get(step)
                containers = result["containers"] if result and not result["failures"] else []
                readings += [{**container, "node": name} for container in containers if "clean" in container]
        return readings
