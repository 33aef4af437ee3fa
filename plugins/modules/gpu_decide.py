#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_decide
short_description: Decide for a node with the results of all nodes in view
version_added: 2.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Internal to the roles of this collection. Runs on the controller.
  - Fails as C(halted) if the node must not go on.
options:
  question:
    description:
      - V(go_on) passes if all nodes that go together have passed so far. V(ranks) also gives each container its rank.
      - V(way_back) chooses the ranks to put back after a failed start, and V(watched_jobs) the jobs to resume.
    type: str
    choices: [go_on, ranks, way_back, watched_jobs]
    required: true
  before:
    description: With V(go_on), what comes next. It tells one such task from another.
    type: str
"""

EXAMPLES = r"""
- name: Wait until every node is ready
  gpuops.proxmox.gpu_decide:
    question: go_on
    before: stopping
  register: __gpu_ready
"""

RETURN = r"""
failures:
  description: Every failure, with C(code), C(seen) and C(advice).
  type: list
  elements: dict
  returned: always
"""
