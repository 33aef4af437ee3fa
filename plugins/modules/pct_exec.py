#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_exec
short_description: Run one command as a GPU job in a Proxmox container would
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Runs the command in the running deployment's folder, with its user, virtual environment and variables.
  - Stops nothing that ran before. Whatever the command started is ended with it.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.job_name
  - gpuops.proxmox.containers.exec
attributes:
  check_mode:
    description: Says where and as whom the command would run.
    support: full
"""

EXAMPLES = r"""
- name: List the checkpoints
  gpuops.proxmox.pct_exec:
    containers: [200]
    exec_command: ls -l checkpoints/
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
    exec:
      description: The C(command), with its C(deployment), C(user), C(folder), exit C(status) and lines of C(output).
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.exec import execute

    return execute


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
