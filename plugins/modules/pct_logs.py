#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_logs
short_description: Show or save the logs of GPU jobs in Proxmox containers
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Lists a job's runs, and returns the last lines of one run's log, or the last ones that match. Secrets are masked.
  - With O(logs_dest) it also saves the whole log on the controller. It changes nothing in the container.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.job_name
  - gpuops.proxmox.containers.logs
attributes:
  check_mode:
    description: Reads the logs, and saves nothing.
    support: full
"""

EXAMPLES = r"""
- name: Show the last losses, and save the log
  gpuops.proxmox.pct_logs:
    containers: [200]
    logs_match: loss
    logs_dest: logs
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
    runs:
      description:
        - The job's runs, newest first.
        - Each has C(number), C(log), C(deployment), C(arguments), C(by), C(started_at), C(ended_at), C(outcome) and
          C(detail).
      type: list
    logs:
      description: The chosen logs, each with C(run), C(path), C(size), C(match), C(lines), C(more) and C(saved_as).
      type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.logs import logs

    return logs


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
