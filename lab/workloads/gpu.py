"""Use a GPU: through PyTorch and NVML where the lab has a real one, else the simulated one.

Simulated memory is a file in the ledger, held under flock. The `nvidia-smi` stand-in adds the files up.
"""

from __future__ import annotations

import fcntl
import os

LEDGER = "/lab/state/ledger"
DRIVER = "/proc/driver/nvidia/gpus"
CONTEXT_MIB = 4
SIMULATED = os.path.isdir(LEDGER)

_kept: list[object] = []


class Card:
    def __init__(self, bus: str, uuid: str, minor: int) -> None:
        self.bus, self.uuid, self.minor = bus, uuid, minor


def cards() -> list[Card]:
    """The GPUs that have a device file here, in bus order."""
    found = []
    for bus in sorted(os.listdir(DRIVER)) if os.path.isdir(DRIVER) else ():
        with open(f"{DRIVER}/{bus}/information") as lines:
            keys = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if os.path.exists(f"/dev/nvidia{keys['Device Minor']}"):
            found.append(Card(bus, keys.get("GPU UUID", ""), int(keys["Device Minor"])))
    return found


def visible() -> list[Card]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, by index or UUID. As in CUDA, a bad entry ends the list."""
    present = cards()
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if wanted is None:
        return present
    chosen = []
    for word in wanted.split(","):
        matches = [
            card
            for index, card in enumerate(present)
            if word == str(index) or (word.startswith("GPU-") and card.uuid.startswith(word))
        ]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen


def allocate(index: int, mib: int) -> None:
    """Hold memory on a visible GPU, for as long as this process or a fork of it lives."""
    if not SIMULATED:
        import torch

        _kept.append(torch.ones(mib << 20, dtype=torch.uint8, device=f"cuda:{index}"))
    elif index < len(visible()):
        _hold("memory", visible()[index], mib)
    else:
        raise RuntimeError("CUDA error: invalid device ordinal")


def touch() -> None:
    """Start CUDA without allocating: every visible GPU is mapped, and the driver does not list the process."""
    if SIMULATED:
        for card in visible():
            _hold("context", card, CONTEXT_MIB)
    else:
        import torch

        torch.cuda.is_available()


def watch(map_control: bool = False) -> None:
    """Open the GPUs as a monitor does, holding no memory."""
    if SIMULATED:
        for card in cards():
            _open(f"nvidia{card.minor}", mapped=False)
        _open("nvidia-uvm", mapped=False)
        _open("nvidiactl", mapped=map_control)
    else:
        import pynvml

        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(index))


def _open(name: str, mapped: bool) -> None:
    import mmap

    descriptor = os.open(f"/dev/{name}", os.O_RDWR)
    if mapped:
        _kept.append(mmap.mmap(descriptor, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE))


def _hold(kind: str, card: Card, mib: int) -> None:
    for name in ("nvidiactl", "nvidia-uvm", f"nvidia{card.minor}"):
        _open(name, mapped=True)
    with open("/etc/lab-side") as side, open("/lab/nodeproc/self/stat", "rb") as stat:
        text = stat.read()
        node_pid, started = int(text.split()[0]), int(text.rpartition(b")")[2].split()[19])
        name = f"{kind}_{card.minor}_{mib}_{side.read()}_{os.getpid()}_{node_pid}_{started}_{len(_kept)}"
    # Locked under a hidden name first, or a reader could take it for released.
    descriptor = os.open(f"{LEDGER}/.{name}", os.O_RDWR | os.O_CREAT)
    os.fchmod(descriptor, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.rename(f"{LEDGER}/.{name}", f"{LEDGER}/{name}")
