#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_gpu_reset
short_description: Stop the GPU jobs in Proxmox containers and prove that the GPUs are free
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Stops every process that holds GPU memory, with the rest of its job, and fails unless the GPUs are then free.
  - Sends no signal on the node if any of its containers cannot be read.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.locking
  - gpuops.proxmox.containers.stacks
  - gpuops.proxmox.containers.victims
  - gpuops.proxmox.containers.verdict
  - gpuops.proxmox.containers.job_name
attributes:
  check_mode:
    description: Returns the plan that a real run carries out, and signals nothing.
    support: full
"""

EXAMPLES = r"""
- name: Free the GPUs, but leave the model server alone
  gpuops.proxmox.pct_gpu_reset:
    containers:
      - 200
      - {vmid: 201, devices: [0, 1]}
    protect: [serve.py]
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
      description: Whether a complete reading showed the GPUs free. Never true under scope C(job).
      type: bool
    only_job:
      description: The one job that was stopped and judged.
      returned: under scope C(job)
      type: str
      version_added: 1.1.0
    gpus:
      description: Each GPU that was judged, with C(index), C(uuid), C(before_mib) and C(used_mib).
      type: list
    stopped:
      description: >-
        Each victim, with C(pid), C(user), C(command), C(age_seconds), C(memory_mib), C(reason), C(signal), and its
        C(state) and C(wait_channel) before the first signal. C(suspended) is true for a script or launcher that was
        frozen so that it could not continue, and was then ended.
      type: list
    also_ended:
      description: The processes that were not to be stopped, but had exited afterwards.
      returned: if there are any
      type: list
      version_added: 1.1.0
    cut_off:
      description: The files that were open for writing when their process got KILL.
      returned: if there are any
      type: list
      version_added: 2.0.0
    units:
      description: The systemd units that were stopped.
      type: list
    holders:
      description: The processes that hold those GPUs, anywhere on the node.
      type: list
    seconds:
      description: From the first signal to the verdict.
      type: float
    verdict_seconds:
      description: From the last victim's exit to the verdict.
      type: float
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.reset import reset

    return reset


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
