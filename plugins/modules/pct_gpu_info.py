#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_gpu_info
short_description: Read who holds the GPUs of Proxmox containers
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Takes a fresh reading and judges it. Changes nothing.
  - Fails if the reading is incomplete or a GPU is unhealthy. A GPU that is merely in use is a finding, not a failure.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.stacks
  - gpuops.proxmox.containers.verdict
  - gpuops.proxmox.containers.watch
options:
  jobs:
    description: Also read the holds, the recorded deployments, and the state and log of each job. No probe is run.
    type: bool
    default: false
attributes:
  check_mode:
    description: Takes the same reading.
    support: full
"""

EXAMPLES = r"""
- name: Read the GPUs
  gpuops.proxmox.pct_gpu_info:
    containers: [200, 201]
  register: reading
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
    clean:
      description: Whether a complete reading showed the GPUs free.
      type: bool
    findings:
      description: Why the GPUs are not free, in the form of failures.
      type: list
    gpus:
      description: Each GPU that was judged, with C(index), C(uuid), C(before_mib) and C(used_mib).
      type: list
    holders:
      description: The processes that hold those GPUs, anywhere on the node.
      type: list
    jobs:
      description: With O(jobs), each job as M(gpuops.proxmox.pct_watch) returns it.
      type: list
    holds:
      description: With O(jobs), the holds that have not expired.
      type: list
      version_added: 1.1.0
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.info import info

    return info


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
