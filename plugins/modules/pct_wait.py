#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_wait
short_description: Wait for a GPU job in Proxmox containers to finish
version_added: 1.2.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Shows the job's log until the job ends, and fails unless it finished. It follows a run that was resumed.
  - It changes nothing of the job. A time-out or a lost connection leaves the job alone.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.job_name
  - gpuops.proxmox.containers.wait
  - gpuops.proxmox.containers.watch
attributes:
  check_mode:
    description: Says how the job stands, and does not wait.
    support: full
"""

EXAMPLES = r"""
- name: Wait for the test to finish
  gpuops.proxmox.pct_wait:
    containers: [200]
    job_name: test
    wait_timeout: 30m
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
    jobs:
      description: The job, as M(gpuops.proxmox.pct_watch) describes it.
      type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.wait import wait

    return wait


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
