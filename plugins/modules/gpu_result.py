#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_result
short_description: Give a node's result, and fail the node unless it has passed
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection, which register its result as C(gpu_result). Runs on the controller.
  - Prints and writes the report, unless that has been done.
options:
  brief:
    description: Leaves out the containers, which Ansible would print with a failure.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Report, and fail unless the node has passed
  gpuops.proxmox.gpu_result:
  register: gpu_result
"""

RETURN = r"""
ok:
  description: Whether every step that was due has passed.
  type: bool
  returned: always
playbook:
  description: What was run, such as V(reset).
  type: str
  returned: always
failures:
  description: Every failure, with C(code), C(seen), C(advice) and C(vmid).
  type: list
  elements: dict
  returned: always
containers:
  description: The node's containers, as in the report.
  type: list
  elements: dict
  returned: unless O(brief) is set
"""
