#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_job
short_description: Start a GPU job in Proxmox containers and prove that it runs
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Runs the current deployment as the systemd unit C(gpuops-job-<job_name>.service), once its GPUs are found free.
  - A job that already runs with the same code and settings is only verified.
  - With O(scope=job), the job may start beside other holders of its GPUs.
  - A start stops only the job that it has just started, if that takes a wrong GPU or is a service that crashes.
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.locking
  - gpuops.proxmox.containers.job
  - gpuops.proxmox.containers.verdict
  - gpuops.proxmox.containers.scope
options:
  state:
    description:
      - V(tested) runs the smoke test, and V(started) starts the job.
      - V(replaced) and V(resumed) are for the roles of this collection. They stop the old run first.
    type: str
    choices: [tested, started, replaced, resumed]
    default: started
  phases:
    description: For the roles of this collection. The part of a replacement to do in this call.
    type: list
    elements: str
    choices: [stop, verify, switch, smoke, launch, prove]
    version_added: 2.0.0
attributes:
  check_mode:
    description: Says whether the job would be started.
    details: Verifies nothing.
    support: partial
"""

EXAMPLES = r"""
- name: Start training on all eight GPUs
  gpuops.proxmox.pct_job:
    containers: [200]
    command: [torchrun, --nproc-per-node=8, train.py]
    venv: /opt/venv
    gpus: 8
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
    job:
      description: V(running), V(finished) or V(unverified).
      type: str
    deployment:
      description: Its C(number), C(previous), C(release), C(revision), C(dirty), C(files), C(by), C(at) and C(proved).
      type: dict
    unit:
      description: The unit's name.
      type: str
    log_path:
      description: A link to the latest run's log.
      type: str
    log:
      description: The C(path) and C(tail) of the job's log. After a failed command, also its first C(traceback).
      type: dict
    gpus_in_use:
      description: On how many GPUs the running job holds memory.
      type: int
    rollback_to:
      description: After a failed start, the number of the nearest earlier deployment that has not failed, if any.
      type: int
      version_added: 1.1.0
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.job import job

    return job


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
