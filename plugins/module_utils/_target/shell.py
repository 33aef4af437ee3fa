"""One shell per container, fed over a pipe, so that the container is entered only once."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Sequence

from .._core.failure import GpuOpsError
from .._core.mask import shorten_end
from .._core.text import decode, encode
from .._gpu.probe_lock import while_looking
from .._linux.child import MOST_OUTPUT, Child, Output, TimedOut, refuse_to_pile_up
from .._linux.script import Script, ShellFunction, program
from .._linux.spawn import PATH, shell_command
from .cgroup import Cgroup

EXPIRED = 199
# A frozen container runs buffered commands when it thaws, so each one first checks its expiry with `before`.
BEFORE = ShellFunction("""
    before() { read -r now _ </proc/uptime && [ "${now%.*}" -lt "$1" ]; }
""")
_SET_UP = ShellFunction("""
    set_up_shell() { export PATH="$1:$PATH" LC_ALL=C; umask 022; cd / || :; }
""")
_END_ANSWER = ShellFunction(r"""
    end_answer() {
        now=
        read -r now _ 2>/dev/null </proc/uptime
        printf '\n%s %s %s\n' "$2" "$1" "$now"
    }
""")
_OUT_OF_RESOURCES = re.compile(
    r"Resource temporarily unavailable|Cannot allocate memory|No space left on device - .*cgroup|(Cannot|can't) fork"
)


def _script_error(code: str, what: str, status: int, text: str) -> GpuOpsError:
    return GpuOpsError(code, f"{what} failed: {shorten_end(text, 400) or f'exit {status}'}")


class Shell:
    """Runs scripts in a container as its root, one at a time and each within a time limit."""

    def __init__(self, vmid: int, timeout: float, by_pct: bool, slot: str = "shell") -> None:
        self._vmid = vmid
        self._timeout = timeout
        self._cgroup = Cgroup(vmid)
        self._boot = self._cgroup.boot_id()
        self._entered = False  # from then on, pct and pve-cluster play no part
        self._uptime_offset: float | None = None  # None while the container's clock cannot be read
        self.needs_clock = True  # a caller that only reads may turn this off, since a late read does no harm
        self._way_in = "pct exec" if by_pct else "lxc-attach"
        try:
            self._child = Child(shell_command(vmid, by_pct), f"{vmid}.{slot}")
        except FileNotFoundError:
            raise GpuOpsError("not_proxmox", f"this host has no {self._way_in.split()[0]}") from None
        except TimedOut as error:
            raise self._timeout_error(error, self._way_in) from None
        self.group = self._child.group

    @property
    def usable(self) -> bool:
        """Whether it can still run scripts. It cannot once one has hung."""
        return not self._child.abandoned

    @property
    def has_clock(self) -> bool:
        """Whether the container's /proc/uptime could be read last time. lxcfs serves it."""
        return self._uptime_offset is not None

    def shake_hands(self) -> None:
        """Waits for the shell to answer, and sets it up."""
        prelude = Script(definitions=BEFORE.definitions + _END_ANSWER.definitions) + _SET_UP(PATH)
        self._exchange(str(prelude), self._timeout, MOST_OUTPUT, self._way_in)
        self._entered = True

    def expiry(self, seconds: float) -> int:
        """Returns the argument for `before` that expires that many seconds from now."""
        if self._uptime_offset is None:
            raise self._no_clock_error()
        return math.ceil(time.monotonic() + self._uptime_offset + seconds)

    def run(
        self,
        script: Script,
        what: str,
        seconds: float | None = None,
        limit: int = MOST_OUTPUT,
        timeout_code: str | None = None,
    ) -> Output:
        """Runs a script, and returns its status and all that it printed. `what` names it in failures."""
        seconds = seconds or self._timeout
        guard = f"before {self.expiry(seconds)}" if self.needs_clock or self.has_clock else "true"
        guarded = f"if {guard}; then\n{script}\nelse (exit {EXPIRED}); fi </dev/null 2>&1"
        output = self._exchange(guarded, seconds, limit, what, timeout_code)
        if output.status == EXPIRED and not self.has_clock:
            raise self._no_clock_error()
        if output.status == EXPIRED:
            raise self._timeout_error(TimedOut("the command came too late and was dropped"), what, timeout_code)
        return output

    def nvidia_smi(self, argv: Sequence[str]) -> Output:
        """Runs the container's nvidia-smi. While it hangs, later runs avoid the driver but can enter."""
        shell_slot, self._child.slot = self._child.slot, f"{self._vmid}.smi"
        try:
            refuse_to_pile_up(self._child.slot)
            with while_looking(self._timeout):
                return self.run(program(*argv), "nvidia-smi in the container", timeout_code="smi_timeout")
        except TimedOut as error:
            raise self._timeout_error(error, "nvidia-smi in the container", "smi_timeout") from None
        finally:
            self._child.slot = shell_slot

    def read(self, script: Script, what: str, seconds: float | None = None, limit: int = MOST_OUTPUT) -> str:
        """Runs a script that changes nothing, and returns its output. An error that repeats fails as read_failed.

        Readers hold no lock, so a reset, a prune or a log rotation can remove a file that the script has just found.
        """
        status, text = self._run_until_error(script, what, seconds, limit)
        if status:
            status, text = self._run_until_error(script, what, seconds, limit)
        if status:
            raise _script_error("read_failed", what, status, text)
        return text

    def write(self, script: Script, what: str, seconds: float | None = None, limit: int = MOST_OUTPUT) -> str:
        """Runs a script that changes files, and returns its output. Its first error fails as write_failed."""
        status, text = self._run_until_error(script, what, seconds, limit)
        if status:
            raise _script_error("write_failed", what, status, text)
        return text

    def _run_until_error(self, script: Script, what: str, seconds: float | None, limit: int) -> Output:
        return self.run(Script([f"(set -e\n{script}\n)"]), what, seconds, limit)

    def close(self) -> None:
        """Ends the shell."""
        self._child.finish()

    def _exchange(self, script: str, seconds: float, limit: int, what: str, timeout_code: str | None = None) -> Output:
        nonce = os.urandom(8).hex()
        trailer = re.compile(rf"\n{nonce} ([0-9]{{1,3}}) ([0-9]{{1,12}}(?:\.[0-9]{{1,9}})?|)\n".encode())
        request = f"{script}\nend_answer $? {nonce}\n"
        try:
            if not self.usable:
                raise TimedOut("an earlier command hung")
            answer = self._child.exchange(encode(request), lambda got: trailer.search(got[-4096:]), seconds, limit)
        except TimedOut as error:
            raise self._timeout_error(error, what, timeout_code) from None
        found = trailer.search(answer)
        if not found:
            self._child.abandon()
            raise self._broken_error(decode(answer))
        self._uptime_offset = float(found[2]) - time.monotonic() if found[2] else None
        return Output(int(found[1]), decode(answer[: found.start()]))

    def _no_clock_error(self) -> GpuOpsError:
        return GpuOpsError(
            "lxcfs_dead",
            f"container {self._vmid} cannot read its /proc/uptime, as after a restart of lxcfs on the node",
            f"Restart the container with pct reboot {self._vmid}. That ends everything in it.",
        )

    def _timeout_error(self, error: TimedOut, what: str, code: str | None = None) -> GpuOpsError:
        if self._cgroup.frozen():
            return GpuOpsError("container_frozen", f"container {self._vmid} is frozen")
        if code:
            return GpuOpsError(code, f"{what}: {error}")
        if shortage := self._cgroup.exhausted():
            return GpuOpsError("container_exhausted", f"{what}: {error}; {shortage}")
        advice = "Check the container's load and its storage, or raise gpu_probe_timeout." if self._entered else None
        return GpuOpsError("pct_timeout", f"{what}: {error}", advice)

    def _broken_error(self, said: str) -> GpuOpsError:
        if not self._cgroup.running():
            return GpuOpsError("container_stopped", f"container {self._vmid} has stopped")
        if self._cgroup.boot_id() != self._boot:
            return GpuOpsError("container_restarted", f"container {self._vmid} was restarted during the run")
        what = f"the run's shell in container {self._vmid} has ended" if self._entered else f"{self._way_in} failed"
        seen = f"{what}: {shorten_end(said, 300) or 'it printed nothing'}"
        shortage = self._cgroup.exhausted()
        if shortage or _OUT_OF_RESOURCES.search(said):
            return GpuOpsError("container_exhausted", f"{seen}; {shortage or 'it is out of PIDs or memory'}")
        advice = "See whether the container is shutting down, or something in it kills processes. Then run again."
        return GpuOpsError("pct_failed", seen, advice if self._entered else None)
