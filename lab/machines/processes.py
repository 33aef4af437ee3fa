"""Processes of the lab, read from the host's /proc, so a frozen or broken container can still be watched."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Proc:
    """A process as it was when listed. Only the methods look again."""

    pid: int = field(compare=False)  # in its container, or on the node if the node was asked
    node_pid: int = field(compare=False)
    ppid: int = field(compare=False)  # 0 if the parent is outside
    title: str = field(compare=False)
    command: str = field(compare=False)
    state: str = field(compare=False)
    uid: int = field(compare=False)  # as the node sees it
    host_pid: int = field(repr=False)
    started: int = field(repr=False)
    output_file: Path | None = field(default=None, compare=False, repr=False)

    def alive(self) -> bool:
        """Whether this very process still runs. A zombie counts only while it has live threads."""
        try:
            fields = _stat(self.host_pid)
        except OSError:
            return False
        return int(fields[19]) == self.started and (fields[0] not in "ZX" or int(fields[17]) > 1)

    def ignores(self, signal_number: int) -> bool:
        """Whether it ignores this signal. Raises OSError if it is gone."""
        return bool(int(_status(self.host_pid)["SigIgn"], 16) >> (signal_number - 1) & 1)

    def waits_for_a_reader(self) -> bool:
        """Whether it is blocked writing to a full pipe. Raises OSError if it is gone."""
        return "pipe_write" in Path(f"/proc/{self.host_pid}/wchan").read_text()

    def output(self) -> str:
        """What a process from `spawn` and its children have printed."""
        return self.output_file.read_text(errors="replace") if self.output_file else ""


def read(host_pid: int, node_level: int, level: int) -> Proc | None:
    """Describe a process with its PIDs at two depths of namespace. None if it is gone or lives further out."""
    try:
        fields = _stat(host_pid)
        status = _status(host_pid)
        command = Path(f"/proc/{host_pid}/cmdline").read_bytes()
    except OSError:
        return None
    pids = [int(pid) for pid in status["NSpid"].split()]
    if len(pids) <= level:
        return None
    parent = namespace_pids(int(fields[1]))
    return Proc(
        pid=pids[level],
        node_pid=pids[node_level],
        ppid=parent[level] if len(parent) > level else 0,
        title=status["Name"],
        command=command.rstrip(b"\0").replace(b"\0", b" ").decode(errors="replace"),
        state=fields[0],
        uid=int(status["Uid"].split()[0]),
        host_pid=host_pid,
        started=int(fields[19]),
    )


def namespace_pids(host_pid: int) -> list[int]:
    """A process's PID in each namespace, from the host inwards. Empty if it is gone."""
    try:
        return [int(pid) for pid in _status(host_pid)["NSpid"].split()]
    except OSError:
        return []


def _stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()


def _status(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
