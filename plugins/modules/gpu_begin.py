#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_begin
short_description: Check a node's variables and open its run
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Runs on the controller.
options:
  playbook:
    description: Which sequence of steps follows.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Check the variables
  gpuops.proxmox.gpu_begin:
    playbook: reset
  register: __gpu_run
"""

RETURN = r"""
failures:
  description: What is wrong with the variables.
  type: list
  returned: always
token:
  description: Names this run on this node.
  type: str
  returned: always
"""
