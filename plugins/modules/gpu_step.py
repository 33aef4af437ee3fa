#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_step
short_description: Run one step of a run, if it is due
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Calls the step's module, and keeps the result for the report.
options:
  step:
    description: The step's name.
    type: str
    required: true
  outcome:
    description: Runs nothing, and keeps this as the outcome of the tasks that have just run for the step.
    type: str
    choices: [passed, failed]
"""

EXAMPLES = r"""
- name: Stop the jobs
  gpuops.proxmox.gpu_step:
    step: reset
"""

RETURN = r"""
failures:
  description: Why the step failed. The module's other return values are returned too.
  type: list
  returned: if the step ran
hook:
  description: The file of tasks to run.
  type: str
  returned: if the step is a hook that is due
so_far:
  description: The C(gpu_result) that the hook sees.
  type: dict
  returned: with RV(hook)
"""
