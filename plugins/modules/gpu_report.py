#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_report
short_description: Give a node's result, and fail the node unless it has passed
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Runs on the controller.
  - On the last node it also prints and writes the report. The roles register its result as C(gpu_result).
"""

EXAMPLES = r"""
- name: Report, and fail unless the node has passed
  gpuops.proxmox.gpu_report:
  register: gpu_result
"""

RETURN = r"""
ok:
  description: Whether the node has passed.
  type: bool
  returned: always
playbook:
  description: What was run, such as V(reset).
  type: str
  returned: always
containers:
  description: The node's containers, as in the report.
  type: list
  elements: dict
  returned: always
failures:
  description: Every failure, with C(code), C(seen) and C(advice).
  type: list
  elements: dict
  returned: always
"""
