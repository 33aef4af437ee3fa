"""Examines one container from end to end. A check that cannot be made is a problem, and the other checks continue."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .._core.failure import Failure, GpuOpsError, next_step
from .._gpu.devices import DeviceFault
from .._gpu.reading import Reading
from .._gpu.verdict import holders_of
from .._jobs.accounts import find_account
from .._jobs.cuda_check import CudaVerdict, ask_cuda, brings_own_library, judge_cuda, next_deployment
from .._jobs.deployment import Deployment, job_from
from .._jobs.launch import Account, Context, context_of
from .._shipping.address import rank_address
from .._target.container import Container
from .._target.ctconfig import MOUNT_KEY, devices, nvidia_hook
from .._target.device_access import device_faults
from .._target.driver_mount import DRIVER_MOUNT, MOUNT_POINT, has_mount
from .._target.secrets import learn_secrets
from . import surroundings
from .boot import unmade_at_boot
from .device_checks import Passthrough
from .editor import ConfigEditor
from .gpus import CUDA_LIBRARY, cdi_problems, describe_versions, install_problem, library_versions, memory_problems
from .node_side import NodeSide
from .problem import Problem, command, for_attach, problem_from

_ROOT = Account("root", 0, 0, "/root")
# A missing device or a wrong library leads to the other faults of a reading, but never to these.
_ABOUT_THE_CARD = ("gpu_unhealthy", "memory_unverifiable")
_KEEP_IT_STOPPED = ("source_missing", "passed_twice", "card_missing", "hook_refuses", "devices_ignored")


class Examination:
    """One container's problems, in the order in which to fix them, and what was measured on the way."""

    def __init__(self, container: Container, node_side: NodeSide, offered_minor: int | None) -> None:
        self.problems: list[Problem] = []
        self.checked: list[str] = []
        self.lacked_devices: list[str] = []
        self.unmade_at_boot = unmade_at_boot(container.config)
        self._offered_minor = offered_minor
        self._cards: list[str] = []
        self._container = container
        self._node_side = node_side
        self._editor = ConfigEditor(container.config)
        self._deployment = Deployment(None, [], *job_from(container.settings, None))
        self._entered = False
        self._account = _ROOT
        self._reading: Reading | None = None
        self._cuda: CudaVerdict | None = None
        self._versions: dict[str, str] | None = None

    def carry_out(self, not_entered: Failure | None) -> None:
        """Makes every check that the container's state allows. `not_entered` is why connecting to it failed."""
        stopped = not self._container.cgroup.running()
        self._entered = not_entered is None or not_entered.code == "lxcfs_dead"
        if not_entered and self._entered:
            advice = "Only a restart of the container fixes that."
            self.problems.append(Problem(not_entered.code, not_entered.seen, advice, needs_restart=True))
            self._container.shell.needs_clock = False
            learn_secrets(self._container.shell)
        elif not_entered and not stopped:
            self.problems.append(problem_from(not_entered))
        # The checks that ask the driver come last, because a hang there makes the shell unusable.
        for check in (self._find_job, self._find_user, self._check_surroundings, self._read_gpus, self._start_cuda):
            if self._can_ask:
                with self._errors_as_problems():
                    check()
        before = len(self.problems)
        self._check_passthrough()
        with self._errors_as_problems():
            self._check_libraries()
        explained = not self._node_side.loaded_version or any(found.blocks_jobs for found in self.problems[before:])
        self._report_answers(explained)
        self.problems += self._last_step(stopped)
        if lock := self._container.config.lock:
            wait = f"First wait until Proxmox has lifted its lock ({lock}), then run doctor.yml again for the command."
            self.problems = [
                found._replace(advice=wait, commands=()) if found.commands or found.name == "attach_needed" else found
                for found in self.problems
            ]

    @property
    def _can_ask(self) -> bool:
        return self._entered and self._container.shell.usable

    @property
    def _context(self) -> Context:
        gpus = self._reading.gpus if self._reading and self._container.settings.devices else []
        return context_of(self._deployment, self._account, gpus, {})

    @property
    def _needs_cuda(self) -> bool:
        return self._container.settings.verify.cuda and self._deployment.proof.gpus > 0

    @contextmanager
    def _errors_as_problems(self) -> Iterator[None]:
        try:
            yield
        except GpuOpsError as error:
            self.problems.append(problem_from(error.failure))

    def _find_job(self) -> None:
        self._deployment = next_deployment(self._container)
        self._container.adopt_devices(self._deployment.job.devices)

    def _find_user(self) -> None:
        user = self._deployment.job.user
        try:
            self._account = find_account(self._container.shell, user)
        except GpuOpsError as error:
            if error.failure.code != "unknown_user":
                raise
            new = ["-u", user, f"user{user}"] if user.isdecimal() else [user]
            add = command("pct", "exec", self._container.vmid, "--", "useradd", "-m", *new)
            self.problems.append(Problem("unknown_user", error.failure.seen, "Add it, or correct gpu_job_user.", [add]))

    def _check_surroundings(self) -> None:
        container = self._container
        self.problems += surroundings.systemd_problems(container, self._deployment)
        self.problems += surroundings.venv_problems(container, self._deployment, self._context)
        self.problems += surroundings.disk_problems(container, self._context)
        self.problems += surroundings.shared_memory_problems(container, self._editor)
        self.problems += surroundings.memlock_problems(container, self._editor)
        if surroundings.has_docker(container):
            self.checked.append("Not checked: Docker's own way to the GPUs. Try it with docker run --gpus all.")
            self.problems += surroundings.toolkit_problems(container)
        self.problems += cdi_problems(container, self._node_side)
        self._versions = library_versions(container)
        self.checked.append(f"Driver: {describe_versions(self._node_side, self._versions)}.")
        if address := rank_address(container):
            self.checked.append(f"Address for the other ranks of a job: {address.host} ({address.origin}).")

    def _read_gpus(self) -> None:
        if not self._node_side.loaded_version:
            return
        container = self._container
        self._reading = container.reader.read()
        evidence = container.reader.gather(self._reading)
        self.problems += memory_problems(evidence, shared_on_purpose=container.settings.reset.scope == "job")
        for gpu in self._reading.gpus:
            in_use = ", in use, so its idle memory is not known" if holders_of(gpu, evidence.processes) else ""
            self.checked.append(f"{gpu}: {gpu.memory_text}{in_use}.")

    def _start_cuda(self) -> None:
        if self._reading:
            answer = ask_cuda(self._container, self._context)
            self._cuda = judge_cuda(self._container, self._context, self._deployment, answer, self._reading)
            if self._cuda.usable:
                self.checked.append(f"CUDA as {self._account.name}: {self._cuda.seen}.")
            is_attached = DRIVER_MOUNT in self._container.config.entries
            if is_attached and answer and self._cuda.proved and not answer.library.startswith(f"{MOUNT_POINT}/"):
                seen = f"the job loads {answer.library}, which will not follow an upgrade of the node's driver"
                advice = "Remove its folder from LD_LIBRARY_PATH or /etc/ld.so.conf."
                self.problems.append(Problem("library_pinned", seen, advice, blocks_jobs=False))

    def _check_passthrough(self) -> None:
        container = self._container
        seen_minors = [gpu.minor for gpu in (self._reading.gpus if self._reading else []) if gpu.minor is not None]
        passthrough = Passthrough(container, self._node_side, self._editor, seen_minors)
        self._cards = passthrough.cards_to_attach(self._offered_minor)
        # A job that does not start CUDA itself needs the devices only for nvidia-smi, which is run by root.
        user = self._deployment.job.user if self._needs_cuda else "root"
        faults: list[DeviceFault] | None = None
        if self._can_ask:
            with self._errors_as_problems():
                faults = device_faults(container, user, passthrough.needed)
        self.lacked_devices = passthrough.needed if faults is None else [fault.path for fault in faults]
        keys = [device.key for device in devices(container.config.entries) if device.path in passthrough.needed]
        if self._node_side.too_old and self.lacked_devices and (ignored := [key for key in keys if key != MOUNT_KEY]):
            self.problems.append(self._ignored_keys(ignored))
            return
        self.problems += passthrough.problems(user, faults)

    def _ignored_keys(self, keys: list[str]) -> Problem:
        seen = f"this Proxmox VE is older than 8.1, and ignores {', '.join(keys)}"
        if DRIVER_MOUNT not in self._container.config.entries:
            return Problem("devices_ignored", seen, "Upgrade it, or pass the devices through with raw lxc.* lines.")
        advice = "Upgrade it. Or give the container its earlier lines back with attach.yml -e gpu_attach_state=absent."
        step = next_step("attach", gpu_attach_state="absent", gpu_attach_restart="true")
        return Problem("devices_ignored", seen, advice, steps=[step])

    def _check_libraries(self) -> None:
        container, node_side, versions = self._container, self._node_side, self._versions
        if versions is None or not node_side.version or not self._can_ask:
            return
        if DRIVER_MOUNT not in container.config.next_entries and has_mount(container):
            seen = "the config no longer mounts the node's driver, so the container loses it at its next start"
            self.problems.append(for_attach("driver_mount_removed", seen, blocks_jobs=False))
        codes = [fault.code for fault in self._reading.faults] if self._reading else []
        seen = describe_versions(node_side, versions)
        cuda_proved = self._cuda is not None and self._cuda.proved
        if "smi_missing" in codes:
            self.problems.append(install_problem(container, "smi_missing", f"no nvidia-smi; {seen}", True))
        elif set(versions.values()) - {node_side.version} and ("driver_mismatch" in codes or not cuda_proved):
            works = self._cuda is not None and self._cuda.usable and "driver_mismatch" not in codes
            self.problems.append(install_problem(container, "driver_mismatch", seen, not works))
        elif CUDA_LIBRARY not in versions and not cuda_proved and self._needs_cuda:
            own = brings_own_library(container, self._context, self._deployment, "")
            self.problems.append(install_problem(container, "libcuda_missing", f"no libcuda; {seen}", not own))

    def _report_answers(self, explained: bool) -> None:
        """Adds the errors of nvidia-smi and CUDA. If `explained`, those caused by a listed problem are left out."""
        faults = self._reading.faults if self._reading else []
        self.problems += [problem_from(fault) for fault in faults if fault.code in _ABOUT_THE_CARD or not explained]
        if self._cuda and not self._cuda.usable:
            advice = "Check gpu_job_env, and dmesg on the node. If nothing shows there, restart the container."
            self.problems.append(
                Problem(
                    "cuda_unusable",
                    f"{self._account.name} cannot start CUDA: {self._cuda.seen}",
                    "This follows from the problems above." if explained else advice,
                    blocks_jobs=self._needs_cuda,
                )
            )

    def _last_step(self, stopped: bool) -> list[Problem]:
        """Says to attach, start or restart. This comes last, because a container stays stopped if its start fails."""
        blocking = [problem for problem in self.problems if problem.blocks_jobs]
        steps = []
        if any(problem.needs_attach for problem in self.problems) or (
            self.unmade_at_boot and not nvidia_hook(self._container.config.entries)
        ):
            steps.append(self._attach_step(urgent=any(problem.needs_attach for problem in blocking)))
        attach_restarts = any(step.blocks_jobs for step in steps)
        # attach.yml cannot enter a container whose lxcfs is dead.
        restarts = [
            each for each in blocking if each.needs_restart and (each.name == "lxcfs_dead" or not attach_restarts)
        ]
        if stopped:
            name, seen, verb = "container_stopped", "the container is stopped, so only its config was checked", "start"
            advice = "Start it, then run doctor.yml again."
        elif restarts:
            name, seen, verb = "restart_needed", "the above takes effect when the container starts again", "reboot"
            advice = "Restart it. That ends everything in it, so let any job save its work first."
        else:
            return steps
        if any(problem.name in _KEEP_IT_STOPPED for problem in self.problems) or (stopped and attach_restarts):
            return [
                Problem(name, seen, "Fix the other problems first: as it is, it would not start or would have no GPU."),
                *steps,
            ]
        return [Problem(name, seen, advice, [command("pct", verb, self._container.vmid)]), *steps]

    def _attach_step(self, urgent: bool) -> Problem:
        """Writes the attach.yml step. It allows a restart only if no job can use the GPUs anyway."""
        if too_old := self._node_side.too_old:
            advice = "Upgrade Proxmox VE on the node, or fix the problems above in the config yourself."
            return Problem("proxmox_too_old", too_old, advice, blocks_jobs=urgent)
        variables = {"gpu_attach_cards": ",".join(self._cards)} if self._cards else {}
        variables |= {"gpu_attach_restart": "true"} if urgent else {}
        advice = " ".join(["Run attach.yml", *(f"-e {name}={value}" for name, value in variables.items())]) + "."
        if urgent:
            advice += " If it must restart the container, it first lets the jobs save."
        return Problem(
            "attach_needed",
            "the container's GPU set-up must be changed",
            advice,
            blocks_jobs=urgent,
            steps=[next_step("attach", **variables)],
        )
