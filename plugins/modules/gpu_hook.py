#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_hook
short_description: Say whether a hook is due, and record how it has ended
version_added: 2.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Runs on the controller.
  - The report needs to know of a hook that has failed, or that never ended.
options:
  name:
    description: The hook.
    type: str
    choices: [before_stop, after_start, on_failure]
    required: true
  moment:
    description: What has happened to the hook.
    type: str
    choices: [begin, passed, failed]
    required: true
"""

EXAMPLES = r"""
- name: See whether the hook is due
  gpuops.proxmox.gpu_hook:
    name: before_stop
    moment: begin
  register: __gpu_hook
"""

RETURN = r"""
failures:
  description: Every failure, with C(code), C(seen) and C(advice).
  type: list
  elements: dict
  returned: always
"""
