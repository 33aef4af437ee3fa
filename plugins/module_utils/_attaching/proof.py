"""Proves that a container's nvidia-smi shows its cards, and that the job's user starts CUDA."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.failure import GpuOpsError, next_step
from .._jobs.cuda_check import ask_cuda, next_deployment
from .._jobs.launch import Context
from .._jobs.oneoff import context_with_all_gpus
from .._target.container import Container
from .._target.device_access import device_faults
from .._target.driver_mount import DRIVER_MOUNT, MOUNT_POINT
from .._target.reader import gpu_rows

_RUN_THE_DOCTOR = "Run doctor.yml to find the cause."
_DOCTOR = (next_step("doctor"),)


def job_context(container: Container) -> Context:
    """Returns the user and variables of the job that the next redeploy would start, with every card visible."""
    deployment = next_deployment(container)
    context = context_with_all_gpus(container, deployment, {})
    return context._replace(env={name: value for name, value in context.env.items() if name != "CUDA_VISIBLE_DEVICES"})


def open_devices(container: Container, paths: Sequence[str]) -> list[str]:
    """Picks the devices that the container's root can open, wherever they came from."""
    closed = {fault.path for fault in device_faults(container, "root", paths)}
    return [path for path in paths if path not in closed]


def starts_cuda(container: Container) -> bool:
    """Whether the job's user is shown to start CUDA."""
    answer = ask_cuda(container, job_context(container)) if container.settings.verify.cuda else None
    return bool(answer and answer.error == 0 and answer.gpus)


def prove(container: Container) -> None:
    """Fails unless nvidia-smi shows exactly the config's cards, and cuInit succeeds for the job's user."""
    outcome, reading = container.outcome, container.reader.read()
    outcome.facts["gpus"] = gpu_rows(None, reading)
    faults = [fault for fault in reading.faults if fault.code != "memory_unverifiable"]
    outcome.failures += [fault._replace(advice=_RUN_THE_DOCTOR, steps=_DOCTOR) for fault in faults]
    if faults:
        return
    checked = outcome.facts["checked"] = [f"nvidia-smi shows {gpu} ({gpu.uuid})." for gpu in reading.gpus]
    if not container.settings.verify.cuda:
        checked.append("Not checked: CUDA, since gpu_verify_cuda is false.")
        return
    context = job_context(container)
    user, answer = context.account.name, ask_cuda(container, context)
    if answer is None:
        advice = "Install python3 in the container and run again, or do without this proof: gpu_verify_cuda=false."
        raise GpuOpsError("cuda_unusable", f"{user} has no Python that can load libcuda.so.1", advice)
    if answer.error != 0 or not answer.gpus:
        raise GpuOpsError("cuda_unusable", f"{user} cannot start CUDA: {answer}", _RUN_THE_DOCTOR, _DOCTOR)
    checked.append(f"CUDA as {user}: {answer}, through {answer.library}.")
    if DRIVER_MOUNT in container.config.entries and not answer.library.startswith(f"{MOUNT_POINT}/"):
        outcome.note(
            f"The job loads {answer.library}, which will not follow an upgrade of the node's driver. "
            "Remove its folder from LD_LIBRARY_PATH or /etc/ld.so.conf."
        )
