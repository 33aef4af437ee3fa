#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_doctor_info
short_description: List what keeps jobs in Proxmox containers from using their GPUs
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Checks the node, each container's passthrough, the container itself and the settings. Changes nothing, takes no
    lock, and is safe beside a running job.
  - Each problem comes with the commands that fix it. The module fails if a job could not use the GPUs. A problem that
    will only show later is a warning.
  - The job is the one that the options describe, laid over what the container has recorded.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.verdict
  - gpuops.proxmox.containers.sources
  - gpuops.proxmox.containers.job
attributes:
  check_mode:
    description: Runs the same checks.
    support: full
"""

EXAMPLES = r"""
- name: Check that the user trainer can use the GPUs
  gpuops.proxmox.pct_doctor_info:
    containers: [200, 201]
    user: trainer
  register: examination
"""

RETURN = r"""
failures:
  description: Every failure, with C(code), C(seen), C(advice) and, if it is about one container, C(vmid).
  returned: always
  type: list
  elements: dict
problems:
  description:
    - The node's own problems, each with C(name), C(blocks_jobs), C(seen), C(advice) and C(commands).
    - The commands are for root on the node. Those of the node come before those of a container.
  returned: if the containers exist
  type: list
  elements: dict
containers:
  description: One result per container, each with C(vmid), C(name), C(changed), C(notes) and C(failures).
  returned: always
  type: list
  elements: dict
  contains:
    problems:
      description: The container's problems, in the form of the node's, and in the order in which to fix them.
      type: list
    checked:
      description: What was measured, such as both driver versions, as sentences.
      type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.doctor import doctor

    return doctor


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
