#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_fetch
short_description: Copy the results of GPU jobs from Proxmox containers to the controller
version_added: 1.2.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Saves the last run's files, log and record in a folder of their own. No earlier copy is overwritten.
  - Sends only the files that the controller lacks, and checks each by a checksum.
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
      description:
        - The C(job), its C(run), whether that is still C(running), and the counts C(files), C(bytes) and C(unchanged).
        - C(folder) leads to the files on the controller. C(copy) is the run's own folder, with its log and record.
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
