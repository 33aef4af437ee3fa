"""Failure codes. Each has an entry in docs/runbook.md."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .mask import mask
from .results.common import FailureResult, NextStep

_FORCE = "To stop the job anyway, add -e gpu_reset_force=true."
_DOCTOR_THEN_ATTACH = "Run doctor.yml, which finds a free card if one is needed, and prints the attach.yml command."

ADVICE = {
    # Input
    "bad_input": "Correct the value, or unset it with null in YAML. The collection's docs/variables.md describes each.",
    "empty_limit": "Name a group or node after -l, or leave -l out. In CI, check that the variable is set.",
    "no_containers": "Set gpu_containers for this node (for example [200]), or leave the node out with -l.",
    "no_match": "Give gpu_only a VMID or name that gpu_containers lists for one of the chosen nodes.",
    # The run
    "controller_incomplete": "Run pip install ansible jmespath in the environment that Ansible runs from.",
    "unreachable": "Check that ssh reaches the node, then run again.",
    "timeout": "Check the node's load, disks and /etc/pve, then run again.",
    "step_failed": "Run again with -vvv to see the whole error.",
    "halted": "Fix the nodes that failed, then run again.",
    "hook_failed": "Fix the task that failed in the hook's file, then run again.",
    "held": "Ask the hold's owner, or wait until it ends. To stop the job anyway, add -e gpu_hold_override=true.",
    "busy": "Wait for that run to end, or raise gpu_lock_timeout.",
    "superseded": "Run status.yml to see what the later run did before you try again.",
    # The node and its containers
    "not_root": "Connect as root, or set ansible_become=true.",
    "not_proxmox": "Point ansible_host at a Proxmox node, not at a container, and check that pve-cluster runs.",
    "container_missing": "Correct gpu_containers.",
    "container_elsewhere": "List the container under that node in the inventory.",
    "container_stopped": "Start it with pct start, or leave it out with gpu_only.",
    "container_frozen": "Wait for the backup or snapshot to end, then run again.",
    "container_exhausted": "As a last resort, pct stop and pct start the container. That ends everything in it.",
    "container_restarted": "Run status.yml to see what runs in it now, then run again.",
    "lxcfs_dead": "Restart the container with pct reboot. That ends everything in it.",
    "pct_failed": "Try pct exec <vmid> -- true on the node, and check systemctl status pve-cluster.",
    "pct_timeout": "Check whether the container is frozen or overloaded, and systemctl status pve-cluster.",
    "output_too_large": "Run the command by hand in the container to see what it prints.",
    "proc_unreadable": "Check dmesg on the node for hung tasks.",
    "read_failed": "Check that path, its permissions and its disk in the container, then run again.",
    "systemd_failed": "Check systemctl status in the container.",
    # The reading
    "smi_missing": _DOCTOR_THEN_ATTACH,
    "smi_timeout": "Check dmesg on the node for Xid errors; a hung driver needs a reboot. " + _FORCE,
    "smi_failed": "Run nvidia-smi on the node and in the container, and compare. " + _FORCE,
    "empty_output": "Run nvidia-smi in the container and check dmesg on the node. " + _FORCE,
    "unreadable_output": "Run nvidia-smi in the container and check that line. " + _FORCE,
    "driver_mismatch": "Give the container the node's driver with attach.yml. " + _FORCE,
    "driver_not_loaded": "Run doctor.yml: the driver is not loaded, or the container lacks a device. " + _FORCE,
    "no_devices": f"{_DOCTOR_THEN_ATTACH} {_FORCE}",
    "device_access_lost": "Replace the container's device rules with attach.yml. " + _FORCE,
    "gpu_missing": "Check dmesg on the node for Xid 79, the passthrough lines and gpu_verify_count. " + _FORCE,
    "gpu_unexpected": "Pass the GPU through in the config, or state gpu_verify_count or gpu_devices.",
    "unknown_device": "Give gpu_devices indexes or UUIDs as nvidia-smi -L prints them in the container.",
    "gpu_unhealthy": "Drain the GPU, then reset it (nvidia-smi -r) or reboot the node yourself. " + _FORCE,
    "cuda_unusable": "Run doctor.yml, which prints the commands that fix it. Nothing was stopped.",
    "needs_mending": "Do what is listed under each PROBLEM, in that order, then check again.",
    "memory_unverifiable": "For MIG or unified memory, judge by processes with gpu_verify_holders_only=true.",
    # The verdict
    "memory_held": "Run reset.yml to stop the job.",
    "memory_unowned": "If this card idles above zero, set gpu_verify_max_used_mib. If not, check dmesg for Xid errors.",
    "foreign_holder": (
        "It was left alone. Ask its owner to stop it. If the card is shared on purpose, set gpu_reset_scope=container: "
        "then only this container must hold nothing."
    ),
    "protected_holder": "Stop it yourself, or narrow gpu_reset_protect or gpu_devices. It was left alone.",
    "job_spans_gpus": "Add the other GPUs to gpu_devices, or stop the job yourself.",
    "shared_unit": "Stop the job yourself, or start the spared process apart from it.",
    "job_is_init": "Stop the whole container with pct shutdown, or run the job under an init system.",
    "protected_ended": "Start it again, apart from the job.",
    "suspend_failed": "Stop the job yourself, or set gpu_reset_grace=0 to end it without a chance to save.",
    "save_in_doubt": "Set the signal that the job saves on, or set gpu_reset_grace=0 to stop it without a save.",
    "still_saving": "It was left running. Run again once it has ended, or set gpu_reset_grace=0 to kill it.",
    "unkillable": "Fix what it waits for (often storage or the driver; see dmesg), or reboot the node.",
    "respawned": "Stop whatever starts it, then run again.",
    # Attaching
    "restart_needed": "Set gpu_attach_restart=true. That lets the jobs save, then restarts the container.",
    "ha_managed": "Take it out of HA with ha-manager set --state ignored, run again, then put it back.",
    "proxmox_too_old": "Upgrade Proxmox VE on the node. Nothing was changed.",
    "start_blocked": "Fix that on the node, or remove that line from the config. Nothing was stopped.",
    "start_failed": "To see the cause, read the log of the container's failed start task in Proxmox.",
    # Deploying
    "bad_source": "Point gpu_deploy_src or gpu_deploy_files at your code, relative to where you run Ansible.",
    "source_too_large": "List them in gpu_deploy_exclude or .gitignore, or raise gpu_deploy_max_mib.",
    "upload_failed": "Check free space in /var/tmp on the node, then run again.",
    "push_failed": "Check free space in the container, then run again.",
    "write_failed": "Check free space and the path in the container, then run again.",
    "build_failed": "Fix the code or gpu_deploy_build. Nothing was stopped or switched.",
    "check_failed": "Fix the code or gpu_deploy_check. Nothing was stopped or switched.",
    "bad_record": "Upgrade the collection, or move the file aside to start a new history.",
    "no_deployment": "Run status.yml to see what is recorded, or deploy with redeploy.yml.",
    # Starting
    "no_systemd": "Use a container that boots with systemd, or run deploy.yml and reset.yml, then start it yourself.",
    "unknown_user": "Create the user or group in the container, or correct the name.",
    "missing_program": "Install it in the container, or correct gpu_job_command, gpu_job_venv or gpu_job_chdir.",
    "resume_unclear": "Set gpu_job_resume=true to go on from the job's checkpoint, or false to begin afresh.",
    "no_free_gpu": "Wait for a job to end, or start fewer jobs. There is no queue.",
    "job_running": "Use restart.yml or redeploy.yml, which stop the old run first.",
    "smoke_failed": "Read the log, fix the cause and deploy again.",
    "job_exited": "Read the log, fix the cause and deploy again.",
    "job_not_on_gpu": "Check the log for a fall back to the CPU, or raise gpu_job_start_timeout. It was left running.",
    "job_not_ready": "Check gpu_job_ready against the log, or raise gpu_job_start_timeout. It was left running.",
    "job_wrong_gpu": "Keep its launcher from choosing GPUs (DeepSpeed: drop --num_gpus), or widen gpu_devices.",
    "job_stopped": "Find out why, then start it with restart.yml.",
    "job_unhealthy": "Read the probe's output and the log, then restart the job with restart.yml or deploy a fix.",
    # The life of a run
    "job_down": "Run the playbook that was cut off again, or restart.yml. To leave the job stopped, run reset.yml.",
    "job_stalled": "Read the log and any stacks, then resume the job with restart.yml.",
    "job_crashed": "Read the cause and the log, then resume the job with restart.yml.",
    "no_job": "Check gpu_job_name and -l against status.yml, or start the job with redeploy.yml.",
    "notify_failed": "Check gpu_watch_notify, and that the controller can reach it. The next pass posts again.",
    "exec_failed": "Read the command's output.",
    # Results
    "wait_timeout": "The job was left alone. Raise gpu_wait_timeout, or run wait.yml again.",
    "no_results": "Give gpu_fetch_paths paths or globs, relative to the folder that the job runs in.",
    "still_written": "All other files were copied. Narrow gpu_fetch_paths, or run fetch.yml again later.",
    "no_room": "Free some space on the controller, choose another gpu_fetch_dest, or narrow gpu_fetch_paths.",
}
# The playbooks that the advice above says to run.
_PLAYBOOKS = {
    **dict.fromkeys(("superseded", "container_restarted"), ("status",)),
    **dict.fromkeys(("smi_missing", "no_devices", "driver_not_loaded", "cuda_unusable"), ("doctor",)),
    **dict.fromkeys(("driver_mismatch", "device_access_lost"), ("attach",)),
    **dict.fromkeys(("no_deployment", "no_job"), ("status", "redeploy")),
    **dict.fromkeys(("job_stopped", "job_unhealthy", "job_stalled", "job_crashed"), ("restart",)),
    "memory_held": ("reset",),
    "no_systemd": ("deploy", "reset"),
    "job_running": ("restart", "redeploy"),
    "job_down": ("restart", "reset"),
    "wait_timeout": ("wait",),
    "still_written": ("fetch",),
}


def next_step(playbook: str, **variables: str) -> NextStep:
    """Says to run a playbook with these variables, for the container and job in question.

    In place of a playbook, "again" is the same play once more, and "on the node" is a `command` for root there.
    """
    return playbook, tuple(variables.items())


class Failure(NamedTuple):
    """What went wrong: a stable code, what was seen, the advice, and the playbooks that the advice says to run."""

    code: str
    seen: str
    advice: str
    steps: tuple[NextStep, ...] = ()

    def as_result(self) -> FailureResult:
        """Returns the failure as it is sent to the controller."""
        result: FailureResult = {"code": self.code, "seen": self.seen, "advice": self.advice}
        return {**result, "steps": list(self.steps)} if self.steps else result


def failure(code: str, seen: str, advice: str | None = None, steps: Sequence[NextStep] = ()) -> Failure:
    """Makes a failure on one line, with the usual advice and steps for its code unless `advice` is given."""
    if not advice:
        advice, steps = ADVICE[code], [next_step(playbook) for playbook in _PLAYBOOKS.get(code, ())]
    return Failure(code, " ".join(seen.split()), advice, tuple(steps))


def unknown_job(name: str, known: Iterable[str]) -> Failure:
    """Makes the failure for a gpu_job_name that means no job."""
    seen = f"there is no job named {name} (jobs: {', '.join(known) or 'none'})"
    advice = "Correct gpu_job_name, or declare the job in gpu_jobs. List the jobs with status.yml."
    return failure("no_job", seen, advice, [next_step("status")])


class GpuOpsError(Exception):
    """Ends the work on a container or a node with a failure."""

    def __init__(self, code: str, seen: str, advice: str | None = None, steps: Sequence[NextStep] = ()) -> None:
        super().__init__(f"{code}: {seen}")
        self.failure = failure(code, seen, advice, steps)


def failure_from(error: Exception) -> Failure:
    """Turns an exception into a failure. An unexpected exception is step_failed, with its file and line."""
    if isinstance(error, GpuOpsError):
        return error.failure
    where = "".join(traceback.format_tb(error.__traceback__)[-1:])
    return failure("step_failed", mask(f"{error!r} in {where}"))
