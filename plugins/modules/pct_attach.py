#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_attach
short_description: Give Proxmox containers NVIDIA cards and the node's driver libraries
version_added: 1.2.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Passes cards through as C(devN) keys, and mounts a folder with the libraries of the node's loaded driver.
  - Installs a unit on the node that makes the device files and refreshes that folder at each boot.
  - Passes only if the container's C(nvidia-smi) shows those cards and the job's user starts CUDA.
  - Fails as C(restart_needed) if the container must restart, unless O(attach_restart) allows that.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.locking
  - gpuops.proxmox.containers.attach
  - gpuops.proxmox.containers.victims
  - gpuops.proxmox.containers.verdict
  - gpuops.proxmox.containers.job
attributes:
  check_mode:
    description: Says what would change and what would be stopped. If nothing would change, it checks CUDA.
    support: full
  diff_mode:
    description: Shows the config's GPU lines, and names the files that change on the node.
    support: full
"""

EXAMPLES = r"""
- name: Give container 201 the node's second card
  gpuops.proxmox.pct_attach:
    containers: [201]
    attach_cards: [1]
    attach_restart: true
"""

RETURN = r"""
failures:
  description: Every failure, with C(code), C(seen), C(advice) and, if it is about one container, C(vmid).
  returned: always
  type: list
  elements: dict
containers:
  description: One result per container, each with C(vmid), C(name), C(changed), C(notes) and C(failures).
  returned: always
  type: list
  elements: dict
  contains:
    gpus:
      description: The cards that the container's C(nvidia-smi) shows, each with C(index), C(uuid) and C(used_mib).
      type: list
    checked:
      description: What was proved, as sentences.
      type: list
    stopped:
      description: The processes that were stopped before a restart, as M(gpuops.proxmox.pct_gpu_reset) lists them.
      type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.attach import attach

    return attach


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
