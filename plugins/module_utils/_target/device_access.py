"""Checks whether a user of a container can open the NVIDIA device files."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from .._core.failure import GpuOpsError, next_step
from .._gpu.devices import OPEN_DEVICES, DeviceFault, needed_devices, parse_device_faults
from .._linux.script import program
from .container import Container


def device_faults(container: Container, user: str, paths: Iterable[str]) -> list[DeviceFault]:
    """Lists the devices that this user cannot open. If the container has no such user, root is tested."""
    script = OPEN_DEVICES(*paths)
    what = "opening the NVIDIA devices"
    if user != "root":
        as_user = container.shell.run(program("chroot", f"--userspec={user}", "/", "/bin/sh", "-c", str(script)), what)
        if not as_user.status:
            return parse_device_faults(as_user.text)
    return parse_device_faults(container.shell.run(script, what).text)


def note_unusable_cuda(container: Container) -> None:
    """Adds a note if CUDA cannot start for lack of a device. It never fails.

    The cards are left out: a reading has opened them, and opening one can take a second.
    """
    with suppress(GpuOpsError):
        faults = device_faults(container, container.settings.job.user or "root", needed_devices([]))
        if faults:
            container.outcome.note(
                f"CUDA will not start: {', and '.join(map(str, faults))}. Run doctor.yml.", next_step("doctor")
            )
