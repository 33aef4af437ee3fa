#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_settings
short_description: Check a node's variables, and resolve each container's job
version_added: 2.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Runs on the controller.
  - The other tasks of a role take its result as their option C(settings).
options:
  playbook:
    description: The playbook whose variables are read, such as V(reset).
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Check the variables, and resolve each container's job
  gpuops.proxmox.gpu_settings:
    playbook: reset
  register: __gpu_settings
  no_log: true
"""

RETURN = r"""
failures:
  description: Every failure, with C(code), C(seen) and C(advice).
  type: list
  elements: dict
  returned: always
"""
