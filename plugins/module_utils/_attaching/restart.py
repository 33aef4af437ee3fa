"""Stops and starts a container around a change of its config."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from .._core.failure import Failure, GpuOpsError, failure, next_step
from .._core.mask import shorten_end
from .._core.progress import show_progress
from .._gpu.reading import Reading
from .._linux.child import TimedOut, run_on_node
from .._linux.policy import kept_pids
from .._linux.tree import Tree
from .._replacing.reset import Reset
from .._target.container import Container
from .._target.ctconfig import Entry
from .._target.holds import read_holds
from .._target.node import Node
from .._target.startable import ha_state
from .config import pct, read_config, replace_gpu_lines, require_editable

_SHUTDOWN_SECONDS = 60
_START_SECONDS = 120
_UNIT_SECONDS = 60
_LINGER_SECONDS = 15
_POLL_SECONDS = 0.1
# The restart needs the jobs ended, not the GPUs proved free: they may be shared, or not work yet.
_ABOUT_THE_GPUS = frozenset(
    """smi_missing smi_timeout smi_failed empty_output unreadable_output driver_mismatch driver_not_loaded no_devices
    device_access_lost gpu_missing gpu_unexpected gpu_unhealthy memory_unverifiable memory_unowned
    foreign_holder""".split()  # noqa: SIM905
)


def require_no_ha(vmid: int) -> None:
    """Fails if HA manages the container. HA may start it on another node, and does not force a slow stop."""
    if state := ha_state(vmid):
        advice = (
            f"On the node, take it out of HA with `ha-manager set ct:{vmid} --state ignored`. Run this again. "
            f"Then put it back with `ha-manager set ct:{vmid} --state {state}`."
        )
        raise GpuOpsError("ha_managed", "the container must be stopped or started, and HA manages it", advice)


def obstacles(container: Container) -> list[Failure]:
    """Lists what forbids a restart. A restart ends every process, so every hold and protected process counts."""
    found = [] if container.settings.hold.override else [failure("held", str(hold)) for hold in read_holds(container)]
    if protected := kept_pids(Tree(container.reader.scan()), container.reader.policy(Reading([], []))):
        seen = f"the restart would end {len(protected)} processes that gpu_reset_protect or gpu_reset_spare covers"
        found.append(failure("protected_holder", seen, "Stop them yourself, then run again."))
    if container.settings.spared:
        found.append(failure("bad_input", "the restart would end the other declared jobs too", "Unset gpu_job_name."))
    return found


def stop_jobs(node: Node, container: Container) -> bool:
    """Resets the container so that its jobs save, and returns whether it may be shut down. Check mode only plans."""
    outcome, reset = container.outcome, Reset(node, {})
    if not outcome.failures:
        reset.plan(container)
    if not outcome.failures:
        if node.check_mode:
            reset.predict(container)
        else:
            reset.carry_out([container])
        outcome.failures[:] = [found for found in outcome.failures if found.code not in _ABOUT_THE_GPUS]
    outcome.facts.pop("clean", None)
    if outcome.facts.get("units") and not node.check_mode:
        outcome.note("Its jobs were stopped for the restart. Start them again with restart.yml.", next_step("restart"))
    return not outcome.failures


def shut_down(container: Container) -> None:
    """Shuts the container down, by force if it has not stopped after a minute."""
    require_editable(read_config(container.vmid))
    container.start_over(container.config)
    show_progress(container.vmid, "shutting the container down")
    if said := _switch(container, False, "shutdown", "--timeout", str(_SHUTDOWN_SECONDS), "--forceStop", "1"):
        raise GpuOpsError("pct_failed", said, "The config is unchanged. See the container's task log, then run again.")


def change_and_start(container: Container, change: Callable[[], None]) -> str | None:
    """Changes a stopped container's config and starts it. Returns why that failed."""
    try:
        _await_unit(container)
        change()
        return _switch(container, True, "start")
    except (GpuOpsError, OSError) as error:
        return str(error)


def go_back(container: Container, lines: Sequence[Entry]) -> str | None:
    """Starts the container with these GPU lines. Returns why that failed."""
    deadline = time.monotonic() + container.settings.lock_timeout
    while read_config(container.vmid).lock and time.monotonic() < deadline:  # a backup may have begun meanwhile
        time.sleep(_POLL_SECONDS)

    def put_back() -> None:
        if container.cgroup.running():
            shut_down(container)
            _await_unit(container)
        replace_gpu_lines(container, lambda _entries: list(lines))

    return change_and_start(container, put_back)


def _await_unit(container: Container) -> None:
    """Waits until the unit of a stopped container has ended.

    pct returns while the unit still runs its post-stop hook, which rewrites the config. Until then a start
    does nothing.
    """
    argv = ["systemctl", "is-active", f"pve-container@{container.vmid}.service"]
    deadline = time.monotonic() + _UNIT_SECONDS
    with suppress(TimedOut):
        while not container.cgroup.running() and time.monotonic() < deadline:
            said = run_on_node(argv, f"{container.vmid}.unit", container.settings.probe_timeout).text
            if {"active", "activating", "deactivating"}.isdisjoint(said.split()):
                return
            time.sleep(_POLL_SECONDS)


def _switch(container: Container, running: bool, verb: str, *options: str) -> str | None:
    """Runs pct, and returns why the container has not reached that state."""
    try:
        status, said = pct(container, verb, *options, seconds=_START_SECONDS)
    except GpuOpsError as error:  # Proxmox's own task may have gone on
        status, said = 1, error.failure.seen
    # The processes of a failed start, or of a stop, may outlive pct for a moment.
    deadline = time.monotonic() + (_LINGER_SECONDS if status or not running else 0)
    while container.cgroup.running() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if container.cgroup.running() == running:
        return None
    return f"pct {verb} failed: {shorten_end(said, 300) or 'it had no effect'}"
