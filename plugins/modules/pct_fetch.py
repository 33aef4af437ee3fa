#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_fetch
short_description: Copy the results of GPU jobs from Proxmox containers to the controller
version_added: 1.2.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Copies the files that have changed since the last fetch, and checks each by its SHA-256.
  - A file that is still being written is not copied, and fails the task. Nothing changes in the container.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.job_name
  - gpuops.proxmox.containers.fetch
attributes:
  check_mode:
    description: Counts what it would copy.
    support: full
"""

EXAMPLES = r"""
- name: Fetch the checkpoints
  gpuops.proxmox.pct_fetch:
    containers: [200]
    fetch_paths: [checkpoints/*.pt]
    fetch_dest: results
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
    fetched:
      description: The C(job), the C(folder) on the controller, and the counts C(files), C(bytes) and C(unchanged).
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.fetch import fetch

    return fetch


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
