# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
name: play
short_description: The hosts and the batch size of this collection's playbooks
version_added: 2.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the playbooks and roles of this collection.
  - Ansible exits with 0 when a play has no host or no task. For V(hosts), this lookup makes that an error.
options:
  _terms:
    description:
      - V(hosts) gives C(all), and V(serial) follows C(gpu_fleet_mode).
      - V(failed_hook) always fails. A role uses it where a C(when) must not be able to skip a failure.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Reset
  hosts: "{{ lookup('gpuops.proxmox.play', 'hosts') }}"
  serial: "{{ lookup('gpuops.proxmox.play', 'serial') }}"
"""

RETURN = r"""
_raw:
  description: The keyword's value.
  type: list
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.failure import GpuOpsError
from ..plugin_utils._settings import command_line
from ..plugin_utils._settings.host import Variables

_FLEET = ("gpu_fleet_mode", "gpu_fleet_batch", "gpu_fleet_max_failures")


class LookupModule(LookupBase):
    """Runs before the play's first task, when no host's variables are in reach but through hostvars."""

    def run(self, terms: list[str], variables: Mapping[str, Any] | None = None, **kwargs: Any) -> list[int | str]:
        if terms == ["failed_hook"]:
            raise AnsibleError("A task of the hook has failed.")
        return [self._serial(variables or {}) if terms == ["serial"] else _hosts(variables or {})]

    def _serial(self, variables: Mapping[str, Any]) -> int | str:
        # Each node reports a bad value itself, and --list-tasks has no hostvars.
        with suppress(GpuOpsError, LookupError):
            first = Variables.of_host(variables, variables["ansible_play_hosts_all"][0])
            given = {name: variables[name] if name in variables else first.get(name) for name in _FLEET}
            fleet = Variables(given, self._templar).fleet()
            return fleet["batch"] if fleet["mode"] == "rolling" else 0
        return 0


def _hosts(variables: Mapping[str, Any]) -> str:
    if not variables["groups"]["all"]:
        raise AnsibleError(
            "The inventory has no hosts, so nothing was done. Give one with -i, or copy inventory/examples/hosts.yml "
            "to inventory/, edit it, and run from the top of the clone."
        )
    given, playbook = command_line.arguments(), variables.get("__gpu_playbook")
    # A playbook that another one imports may have tags there, and may be left out.
    is_named = any(playbook in PurePath(path).name.split(".") for path in given.get("args", ()))
    untagged = {"all", "untagged"}
    if is_named and (untagged.isdisjoint(given.get("tags") or untagged) or untagged & {*given.get("skip_tags", ())}):
        raise AnsibleError(f"--tags or --skip-tags left out all of {playbook}, so nothing was done.")
    return "all"
