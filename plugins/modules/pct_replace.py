#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_replace
short_description: Replace the jobs in Proxmox containers, as one transaction
version_added: 1.2.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Stops, verifies, switches, smoke-tests, launches and proves.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
"""

EXAMPLES = r"""
- name: Replace a job, which calls this module
  ansible.builtin.import_role:
    name: gpuops.proxmox.gpu_redeploy
"""

RETURN = r"""
containers:
  description: What M(gpuops.proxmox.pct_gpu_reset) and M(gpuops.proxmox.pct_job) return, for each container.
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner
from ..module_utils._module.replace import replace


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.argument_spec(), supports_check_mode=True), "pct_replace", replace)


if __name__ == "__main__":
    main()
