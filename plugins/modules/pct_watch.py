#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_watch
short_description: Judge whether the jobs in Proxmox containers make progress
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Judges each recorded job by its log, its probe or the way it ended, and gathers the cause of a failure.
  - It stops and starts nothing, and fails only for what it cannot read or save. A job that has stalled or crashed is a
    state in the result. The playbook C(gpuops.proxmox.watch) fails for such a job, or resumes it.
  - It keeps its place in each log, and the evidence of a failure, in the container. That is not reported as a change.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.watch
  - gpuops.proxmox.containers.job_name
  - gpuops.proxmox.containers.verdict
attributes:
  check_mode:
    description: Judges the jobs, and saves nothing.
    support: full
"""

EXAMPLES = r"""
- name: Find jobs that have made no step in ten minutes
  gpuops.proxmox.pct_watch:
    containers: [200, 201]
    watch_stall: 10m
    watch_progress: "step [0-9]+"
  register: watched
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
    job_state:
      description: The state of the container's most urgent job. Absent if it has none.
      type: str
    jobs:
      description:
        - Each job with C(name), C(run), C(running), C(uptime_seconds), C(exit), C(deployments) and C(log).
        - C(state) is one of V(down), V(crashed), V(stalled), V(unhealthy), V(unknown), V(starting), V(progressing),
          V(serving), V(stopped), V(finished) and V(never started). C(summary) says why.
        - For a job that failed, C(evidence) has C(traceback), C(kernel), C(probe), C(stacks), C(load) and C(path).
      type: list
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.watch import watch

    return watch


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
