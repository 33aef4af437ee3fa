"""The GPUs of a node, simulated or the machine's own."""

from __future__ import annotations

import os
import shutil
import subprocess
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from ..common import LabError
from ..workloads.gpu import Card, cards
from .driver import UVM_MAJOR
from .specs import NodeSpec

CONTROL_DEVICES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")


@dataclass(frozen=True)
class Hardware:
    """A node's GPUs, and what it takes to use them."""

    cards: list[Card]
    devices: dict[str, int]  # name under /dev -> device number
    python: str = "/usr/bin/python3"
    nvidia_smi: str | None = None  # the real one
    uvm_major: int = UVM_MAJOR
    libraries: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)  # of the host, needed at the same path inside

    @property
    def real(self) -> bool:
        """Whether they are the machine's own."""
        return self.nvidia_smi is not None


def simulated(spec: NodeSpec) -> Hardware:
    """Make up the GPUs that a spec asks for. Their UUIDs follow from the node's name."""
    found = [
        Card(f"0000:{0x18 + index:02x}:00.0", f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{spec.name}')}", minor)
        for index, minor in enumerate(spec.minors or range(spec.gpus))
    ]
    # A private mapping of the zero device shows in /proc/PID/maps under its name, as a GPU's does.
    return Hardware(found, dict.fromkeys(device_names(found), os.makedev(1, 5)))


def real() -> Hardware:
    """Find the machine's GPUs, its driver, and a Python with PyTorch."""
    nvidia_smi = shutil.which("nvidia-smi")
    if not nvidia_smi:
        raise LabError("real_gpu needs nvidia-smi on PATH")
    # The driver makes its device files at first use.
    subprocess.run([nvidia_smi, "-L"], capture_output=True, check=False)
    found = cards()
    if not found:
        raise LabError("real_gpu needs a GPU, and /proc/driver/nvidia lists none")
    python, *prefixes = _python_with_torch()
    paths = [Path("/dev", name) for name in device_names(found)]
    libraries = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isdir(folder)]
    # The root's /usr is an overlay, which does not show what is mounted below the host's.
    mounts = [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    folders = {path for path in mounts if path.startswith("/usr/")}
    outside = [*prefixes, *libraries, os.path.dirname(nvidia_smi)]
    folders |= {path for path in outside if not Path(path).resolve().is_relative_to("/usr")}
    devices = {path.name: path.stat().st_rdev for path in paths if path.exists()}
    uvm_major = os.major(devices["nvidia-uvm"])
    return Hardware(found, devices, python, os.path.realpath(nvidia_smi), uvm_major, libraries, sorted(folders))


def device_names(chosen: list[Card]) -> list[str]:
    """The files under /dev that a user of these cards needs."""
    return [f"nvidia{card.minor}" for card in chosen] + list(CONTROL_DEVICES if chosen else ())


def _python_with_torch() -> list[str]:
    """Return the executable and the prefixes of the first Python that has PyTorch."""
    chosen = os.environ.get("LAB_GPU_PYTHON")
    probe = (
        "import sys, importlib.util as u; assert u.find_spec('torch');"
        "print(sys.executable, sys.prefix, sys.base_prefix, sep='\\n')"
    )
    for python in [chosen] if chosen else [f"{folder}/python3" for folder in os.get_exec_path()]:
        if os.access(python, os.X_OK):
            done = subprocess.run([python, "-I", "-c", probe], capture_output=True, text=True, check=False)
            if done.returncode == 0:
                return done.stdout.splitlines()
    raise LabError("real_gpu needs a python3 with PyTorch: put it on PATH or name it in LAB_GPU_PYTHON")
