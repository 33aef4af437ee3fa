#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_hold
short_description: Keep others from stopping the GPU jobs of Proxmox containers
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Places, renews or lifts a hold on a container, or on some of its GPUs. The hold is kept in the container.
  - Until it expires, whatever would stop a process under it fails as C(held).
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.locking
  - gpuops.proxmox.containers.hold
attributes:
  check_mode:
    description: Returns the holds as they would be.
    support: full
"""

EXAMPLES = r"""
- name: Keep everyone off a long run
  gpuops.proxmox.pct_hold:
    containers: [200]
    hold_for: 72h
    hold_reason: final run for the paper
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
    holds:
      description: Each hold, with C(by), C(reason), C(at), C(until), C(seconds_left), C(gpus) and C(overrides).
      type: list
    lifted:
      description: The holds that were lifted, in the same form.
      type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.hold import hold

    return hold


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
