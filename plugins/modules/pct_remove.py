#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_remove
short_description: Remove a GPU job that does not run from Proxmox containers
version_added: 1.2.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Removes the unit, records, logs and releases of the job O(job_name), which must be given.
  - It refuses a job that runs or is held, and keeps shared paths and any release in which the job wrote files.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.job_name
  - gpuops.proxmox.containers.remove
attributes:
  check_mode:
    description: Says what it would remove and keep.
    support: full
"""

EXAMPLES = r"""
- name: Forget an experiment
  gpuops.proxmox.pct_remove:
    containers: [200]
    job_name: sweep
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
    removed:
      description: The C(job), the number of C(releases), C(freed_bytes), and what is C(kept) and why.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.remove import remove

    return remove


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
