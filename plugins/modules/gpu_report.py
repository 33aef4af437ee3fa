#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_report
short_description: Print and write one result per node
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Runs on the controller.
options:
  left_out:
    description: The playbook whose other tasks were left out by tags. Fails if it was named on the command line.
    type: str
    version_added: 1.1.0
"""

EXAMPLES = r"""
- name: Report
  gpuops.proxmox.gpu_report:
  run_once: true
  register: __gpu_report
"""

RETURN = r"""
codes:
  description: The failure codes of each node that must fail.
  type: dict
  returned: always
passed:
  description: The nodes that have passed.
  type: list
  returned: always
  version_added: 1.1.0
"""
