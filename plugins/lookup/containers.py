# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
name: containers
short_description: The containers that a step of this collection's roles works on
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to this collection. It needs a run that M(gpuops.proxmox.gpu_begin) has opened.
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

from collections.abc import Mapping
from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._run.member import Member, current_run


class LookupModule(LookupBase):
    """Gives what gpu_step would pass to the step's module."""

    def run(self, terms: list[str], variables: Mapping[str, Any] | None = None, **kwargs: Any) -> list[dict[str, Any]]:
        if not variables or not current_run(variables):
            return []
        member = Member(variables, self._templar.template)
        node = member.node
        step = member.workflow.step(terms[0])
        if member.workflow.failures_before(node, step.name):
            return []
        member.decide(step)
        return [] if "halt" in node.decision else member.entries(step.containers(node))
