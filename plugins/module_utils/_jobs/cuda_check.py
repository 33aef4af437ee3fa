"""Finds out whether a job's user can start CUDA in a container. A working nvidia-smi does not prove that."""

from __future__ import annotations

from typing import NamedTuple

from .._core.failure import GpuOpsError, next_step
from .._gpu.cuda import NO_DEVICE, CudaAnswer, parse_answer, probe_command
from .._gpu.devices import needed_devices
from .._gpu.probe_lock import while_probing
from .._gpu.reading import Reading
from .._linux.script import ShellFunction
from .._target.container import Container
from .._target.device_access import device_faults
from .deployment import Deployment, job_from
from .launch import Context
from .oneoff import run_as_job
from .store import JobStore

_SEARCH_SECONDS = 10
_FIND_LIBCUDA = ShellFunction("""
    find_other_libcuda() (
        seconds=$1 known=$2
        shift 2
        timeout "$seconds" find -H "$@" -xdev -maxdepth 8 -type f -name 'libcuda.so*' \\
            ! -path '*/stubs/*' ! -path "$known" -print -quit 2>/dev/null
    )
""")


class CudaVerdict(NamedTuple):
    """Whether CUDA starts for a job, and in words how that is known."""

    usable: bool
    seen: str
    proved: bool = False  # cuInit itself succeeded


def next_deployment(container: Container) -> Deployment:
    """The job that the next redeploy would start: the settings, laid over what is recorded."""
    current = JobStore(container, container.settings.job.name).history().current
    release, files = (current.release, current.files) if current else (None, [])
    return Deployment(release, files, *job_from(container.settings, current))


def require_cuda(container: Container, context: Context, deployment: Deployment) -> None:
    """Fails as cuda_unusable if the deployment needs a GPU and could not use one. Call it before anything stops."""
    settings = container.settings
    needs_gpu = deployment.proof.gpus > 0
    hides_gpus = context.env.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not settings.verify.cuda or (hides_gpus and not (needs_gpu and settings.job.wait)):
        return
    answer = ask_cuda(container, context)
    if answer and answer.error == 0 and answer.gpus >= deployment.proof.gpus:
        return
    reading = Reading([], [])
    if answer is None or answer.error is not None:
        # In a privileged container, root's nvidia-smi makes the device files that are missing.
        reading = container.reader.read()
        answer = answer and ask_cuda(container, context)
    verdict = judge_cuda(container, context, deployment, answer, reading)
    if verdict.usable:
        container.outcome.note(None if verdict.proved else f"CUDA was not proved: {verdict.seen}.")
    elif needs_gpu and not (settings.reset.force and reading.faults):
        raise GpuOpsError("cuda_unusable", f"{context.account.name} cannot start CUDA: {verdict.seen}")
    else:
        container.outcome.note(f"CUDA will not start: {verdict.seen}. Run doctor.yml.", next_step("doctor"))


def ask_cuda(container: Container, context: Context) -> CudaAnswer | None:
    """Calls cuInit as the job would. None if the job has no Python on its PATH, or that finds no libcuda."""
    seconds = container.settings.probe_timeout
    try:
        with while_probing(seconds):
            # Before the first deploy the job's folder is missing, so the probe enters it only if it can.
            finished = run_as_job(container, context._replace(workdir="/"), probe_command(context.workdir), seconds)
    except GpuOpsError as error:
        if error.failure.code != "pct_timeout":
            raise
        return CudaAnswer("", None, problem="hangs, and cannot be killed")
    return parse_answer(finished.output, finished.problem)


def judge_cuda(
    container: Container, context: Context, deployment: Deployment, answer: CudaAnswer | None, reading: Reading
) -> CudaVerdict:
    """Explains cuInit's answer. Without an answer, it checks whether the user can open the GPUs' devices."""
    wanted = deployment.proof.gpus
    if answer and answer.error is None:
        return CudaVerdict(False, str(answer))
    if answer and answer.error == 0 and answer.gpus >= wanted:
        return CudaVerdict(True, str(answer), proved=True)
    minors = [gpu.minor for gpu in reading.gpus if gpu.minor is not None]
    faults = ", and ".join(map(str, device_faults(container, context.account.name, needed_devices(minors))))
    if faults:
        return CudaVerdict(False, f"{faults} ({answer})" if answer else faults)
    if answer is None:
        return CudaVerdict(True, "the devices open, but the job's paths lead to no Python that can load libcuda.so.1")
    if answer.blames_library:
        versions = f"{answer}. The library is {answer.library}, and the node runs {container.view.version}"
        if brings_own_library(container, context, deployment, answer.library):
            return CudaVerdict(True, f"the job seems to bring a libcuda of its own. With the container's, {versions}")
        return CudaVerdict(False, versions)
    seen = f"{answer}, and gpu_job_gpus is {wanted}" if answer.error == 0 else str(answer)
    if answer.error in (0, NO_DEVICE) and "CUDA_VISIBLE_DEVICES" in context.env:
        seen += f"; CUDA_VISIBLE_DEVICES is '{context.env['CUDA_VISIBLE_DEVICES']}'"
    return CudaVerdict(False, seen)


def brings_own_library(container: Container, context: Context, deployment: Deployment, tried: str) -> bool:
    """Whether the job may load another libcuda once it runs, which no probe from outside can follow."""
    if "LD_LIBRARY_PATH" in str(deployment.job.command):
        return True
    search = _FIND_LIBCUDA(_SEARCH_SECONDS, tried, *filter(None, [context.workdir, context.venv]))
    seconds = _SEARCH_SECONDS + container.settings.probe_timeout
    return bool(container.shell.run(search, "looking for the job's own libcuda", seconds).text.strip())
