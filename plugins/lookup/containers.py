# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
name: containers
short_description: The containers that a step of this collection's roles works on
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection.
  - Returns C(gpu_containers) with every C(gpu_*) variable folded into each entry as its own setting.
  - The list is empty if the step is not needed, or if an earlier step has failed.
options:
  _terms:
    description: The step's name.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Stop the jobs
  gpuops.proxmox.pct_gpu_reset:
    containers: "{{ query('gpuops.proxmox.containers', 'reset') }}"
"""

RETURN = r"""
_list:
  description: One mapping per container.
  type: list
  elements: dict
"""

import glob
import os
from collections.abc import Mapping
from typing import Any

from ansible.plugins.lookup import LookupBase

from ..module_utils._core.values import texts
from ..plugin_utils._run.sequence import Progress
from ..plugin_utils._run.variables import chosen_entries, read_variables
from ..plugin_utils._source.tree import resolve


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Mapping[str, Any] | None = None, **kwargs: Any) -> list[dict[str, Any]]:
        step, variables = terms[0], variables or {}
        progress = Progress(variables, before=step)
        if not progress.may_run(step):
            return []
        entries = [
            _for_playbook(entry, progress.run) for entry in chosen_entries(read_variables(variables, self._templar))
        ]
        staged = progress.due(step)
        if staged is None:
            return entries
        ranks = progress.fleet.get("ranks", {}).get(variables["inventory_hostname"], {})
        return [
            {**entry, **progress.handover(step, container), "rank_env": ranks.get(str(container["vmid"]))}
            for container in staged
            for entry in entries
            if entry["vmid"] in (container["vmid"], container["name"])
        ]


def _for_playbook(entry: dict[str, Any], run: Mapping[str, Any]) -> dict[str, Any]:
    recorded = {"restart": "current", "rollback": "previous"}.get(run["playbook"])
    if recorded:
        entry.setdefault("deployment", recorded)
    if run["report_dir"] and entry.get("src"):  # or each run's report would make the next one a new release
        inside = os.path.relpath(os.path.realpath(run["report_dir"]), resolve(str(entry["src"]).strip()))
        if not inside.startswith(".."):
            entry["exclude"] = [*texts(entry.get("exclude", [])), f"/{glob.escape(inside)}"]
    return entry
