#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_fleet
short_description: Decide for all nodes whether the next step may run
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Runs on the controller.
options:
  before:
    description: The next step.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Wait for the other nodes
  gpuops.proxmox.gpu_fleet:
    before: reset
  run_once: true
  register: __gpu_fleet
"""

RETURN = r"""
tokens:
  description: The runs that the decision holds for.
  type: list
  returned: always
"""
