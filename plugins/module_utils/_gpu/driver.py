"""The node's side of the NVIDIA driver. Its nvidia-smi is optional: /proc alone shows the holders."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from .._core.failure import GpuOpsError
from .._core.text import decode
from .._core.threads import within
from .._linux.child import Output, TimedOut, run_on_node
from .._linux.files import list_folder, read_file
from .._linux.process import Process
from .._linux.procfs import ProcFs
from .probe_lock import while_looking
from .smi import APPS_QUERY, REQUIRED_FIELDS, App, Card, gpu_query, parse_apps, parse_card, parse_gpus

T = TypeVar("T")

_DRIVER = "/proc/driver/nvidia"


class NodeView:
    """What the node sees of its GPUs and their holders, shared by all containers of one call."""

    def __init__(self, timeout: float) -> None:
        self.procfs = ProcFs()
        self.blind: str | None = None  # why the node's nvidia-smi cannot be used
        self._hands_off = False
        self._timeout = timeout
        self._guard = threading.RLock()
        self._apps: list[App] | None = None
        self._holders: list[Process] | None = None

    @cached_property
    def slots(self) -> dict[str, Card | None]:
        """The driver's cards by PCI address, in bus order. None stands for one that it can no longer describe."""
        return self._read_driver(
            lambda: {
                bus.lower(): parse_card(_read_or_nothing(f"{_DRIVER}/gpus/{bus}/information"))
                for bus in sorted(list_folder(f"{_DRIVER}/gpus"))
            }
        )

    @property
    def cards(self) -> list[Card]:
        """The cards that the driver describes, in bus order."""
        return [card for card in self.slots.values() if card]

    @cached_property
    def version(self) -> str | None:
        """The version of the loaded driver, in full. None if none is loaded."""
        text = self._read_driver(lambda: _read_or_nothing(f"{_DRIVER}/version"))
        found = re.search(r" ([0-9]{3,}(?:\.[0-9]+)+)\s", text)
        return found[1] if found else None

    def _read_driver(self, read: Callable[[], T]) -> T:
        return within(self._timeout, read, GpuOpsError("smi_timeout", f"{_DRIVER} does not answer"))

    def learn_uuids(self) -> None:
        """Has the cards opened once if one shows no UUID. Some models tell theirs only then."""
        if not all(card.uuid for card in self.cards):
            self._ask(("nvidia-smi", "-L"))
            del self.slots

    def avoid_nvidia_smi(self, why: str) -> None:
        """Keeps the node's nvidia-smi from being run, since it loads the driver and makes device files."""
        self._hands_off, self.blind = True, why

    def forget(self) -> None:
        """Drops the lists of processes, so that the next call reads them again."""
        with self._guard:
            self._apps = self._holders = None

    def apps(self) -> list[App] | None:
        """The processes that the driver lists, or None if the node's nvidia-smi cannot tell."""
        with self._guard:
            if self._apps is None and not self.blind:
                output = self._ask(APPS_QUERY)
                self._apps = parse_apps(*output) if output else None
                if output and self._apps is None:
                    self.blind = parse_gpus(REQUIRED_FIELDS, *output).faults[0].seen
            return self._apps

    def possible_holders(self) -> list[Process]:
        """Lists every process of the node that maps a GPU, or that may hold one without showing it."""
        with self._guard:
            if self._holders is None:
                with while_looking(self._timeout):
                    processes = self.procfs.scan(self.procfs.pids())
                self._holders = [process for process in processes if process.minors or process.may_hold_unseen]
            return self._holders

    def which_side(self, code: str) -> str:
        """Says where the fault lies, given that the container's nvidia-smi has failed with this code."""
        with self._guard:
            output = self._ask(gpu_query(REQUIRED_FIELDS))
        if output is None or output.status == 127:
            return "the node's nvidia-smi is not there to compare with" if output else f"on the node, {self.blind}"
        faults = parse_gpus(REQUIRED_FIELDS, *output).faults
        if not faults:
            return "the node's driver answers, so the container's side is broken"
        return f"the node's side is broken{' too' if faults[0].code == code else f': {faults[0].seen}'}"

    def _ask(self, argv: tuple[str, ...]) -> Output | None:
        if self._hands_off:
            return None
        try:
            return run_on_node(argv, "node.smi", self._timeout)
        except (TimedOut, GpuOpsError) as error:
            self.blind = f"nvidia-smi: {error}"
            return None


def _read_or_nothing(path: str) -> str:
    try:
        return decode(read_file(path))
    except OSError:  # a GPU that fell off the bus
        return ""
