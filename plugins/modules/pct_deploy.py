#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
module: pct_deploy
short_description: Stage, build, check and switch code in Proxmox containers
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Sends a folder as a release, or single files, and records them with the settings of the job. Stops nothing.
  - Sends only what a container lacks. Also returns C(sent_bytes) and C(snapshot).
extends_documentation_fragment:
  - gpuops.proxmox.containers
  - gpuops.proxmox.containers.targets
  - gpuops.proxmox.containers.locking
  - gpuops.proxmox.containers.sources
  - gpuops.proxmox.containers.job
  - gpuops.proxmox.containers.victims
  - gpuops.proxmox.containers.verdict
options:
  state:
    description:
      - V(staged) stages, builds and checks, and V(present) then switches too. V(switched) switches without the check.
    type: str
    choices: [staged, present, switched]
    default: present
  restart:
    description:
      - Whether a restart is to follow. If so, anything that is known to block the restart fails now.
      - With V(changed), a container whose running job is already this deployment needs none.
    type: str
    choices: [never, changed, always]
    default: never
  snapshot:
    description: The C(snapshot) that an earlier call of this run returned, to deploy the sources as they were then.
    type: str
attributes:
  check_mode:
    description: Lists what would change.
    details: Sends nothing, so the build and the check do not run.
    support: partial
  diff_mode:
    description: Lists the files that change, not their content.
    support: partial
"""

EXAMPLES = r"""
- name: Deploy the checkout
  gpuops.proxmox.pct_deploy:
    containers: [200]
    src: .
    dest: /opt/train
    shared: [checkpoints]
    check: python3 -m compileall -q .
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
    deployment:
      description: Its C(number), C(previous), C(release), C(revision), C(dirty), C(files), C(by) and C(at).
      type: dict
    changes:
      description: Each C(path) that differs from what was current, with its C(change).
      type: list
    needs_switch:
      description: Whether another deployment was current.
      type: bool
    built:
      description: Whether O(build) has run in a new release.
      type: bool
      version_added: 1.1.0
    needs_restart:
      description: With O(restart), whether this container has to be reset and started.
      type: bool
    pruned:
      description: The releases that were removed.
      type: list
    log:
      description: After a failed command, the C(path), first C(traceback) and C(tail) of its log.
      type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._module import runner


def import_work() -> runner.Work:
    from ..module_utils._module.deploy import deploy

    return deploy


def main() -> None:
    runner.run(AnsibleModule(argument_spec=runner.ARGUMENT_SPEC, supports_check_mode=True), import_work)


if __name__ == "__main__":
    main()
