"""Use a GPU: through PyTorch and NVML where the lab has a real one, else the simulated one.

Simulated memory is a file in the ledger, held under flock. The `nvidia-smi` stand-in adds the files up.
"""

from __future__ import annotations

import fcntl
import os
import stat

LEDGER = "/lab/state/ledger"
SIMULATED = os.path.isdir(LEDGER)
# The simulated /proc/driver, under the name that it also has in a Docker container that mounts /lab.
DRIVER = "/lab/kernel/driver/nvidia/gpus" if SIMULATED else "/proc/driver/nvidia/gpus"
DRIVER_VERSION = "580.178.04"
CONTEXT_MIB = 4  # after cuInit alone
PRIMARY_CONTEXT_MIB = 520
SUCCESS, NO_DEVICE, INVALID_DEVICE, DRIVER_MISMATCH, UNKNOWN_ERROR = 0, 100, 101, 803, 999  # of libcuda

_kept: list[object] = []


class Card:
    """One GPU, as the driver lists it."""

    def __init__(self, bus: str, uuid: str, minor: int) -> None:
        self.bus, self.uuid, self.minor = bus, uuid, minor


def is_device(name: str) -> bool:
    """Whether /dev has this device, and not the empty file that LXC leaves in the place of a missing one."""
    return os.path.exists(f"/dev/{name}") and stat.S_ISCHR(os.stat(f"/dev/{name}").st_mode)


def can_open(name: str) -> bool:
    """Whether this process can open a device for reading and writing."""
    try:
        os.close(os.open(f"/dev/{name}", os.O_RDWR))
    except OSError:
        return False
    return is_device(name)


def loaded_version() -> str:
    """The version of the simulated driver in the kernel. It is empty if none is loaded."""
    try:
        with open("/lab/kernel/module/nvidia/version") as file:
            return file.read().strip()
    except FileNotFoundError:
        return ""


def library_version(name: str) -> str | None:
    """The version of a library of the driver that a program here would load."""
    path = f"/usr/lib/{os.uname().machine}-linux-gnu/{name}.so.1"
    if os.path.isdir("/etc/ld.so.conf.d") and os.listdir("/etc/ld.so.conf.d"):  # only then is asking worth its time
        with os.popen("/sbin/ldconfig -p") as cache:
            path = next((line.split()[-1] for line in cache.readlines() if line.split()[0] == f"{name}.so.1"), path)
    return os.path.realpath(path).rpartition(".so.")[2] if os.path.exists(path) else None


def cards() -> list[Card]:
    """The GPUs that have a device file here, in bus order."""
    found = []
    for bus in sorted(os.listdir(DRIVER)) if os.path.isdir(DRIVER) else ():
        with open(f"{DRIVER}/{bus}/information") as lines:
            keys = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if is_device(f"nvidia{keys['Device Minor']}"):
            found.append(Card(bus, keys.get("GPU UUID", ""), int(keys["Device Minor"])))
    return found


def visible() -> list[Card]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, by index or UUID. As in CUDA, a bad entry ends the list."""
    present = [card for card in cards() if can_open(f"nvidia{card.minor}")]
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


def cuda_status() -> int:
    """What cuInit returns to this process on the simulated GPU."""
    if not cards() or not can_open("nvidiactl"):
        return NO_DEVICE
    with open("/proc/self/maps") as maps:
        loaded = [line.strip().rpartition(".so.")[2] for line in maps if "/libcuda.so." in line]
    if (loaded[0] if loaded else library_version("libcuda")) != loaded_version():
        return DRIVER_MISMATCH
    if not can_open("nvidia-uvm"):
        return UNKNOWN_ERROR
    return SUCCESS if visible() else NO_DEVICE


def cu_init() -> int:
    """The simulated libcuda's cuInit."""
    import importlib
    import time

    state = importlib.import_module("standins.state")
    touch()
    time.sleep(state.faults(state.side()).get("cuda_delay", 0))
    return cuda_status()


def device_count() -> int:
    """The simulated libcuda's cuDeviceGetCount."""
    return len(visible())


def retain_context(index: int) -> int:
    """The simulated libcuda's cuDevicePrimaryCtxRetain, after which the driver lists the process."""
    if not 0 <= index < len(visible()):
        return INVALID_DEVICE
    allocate(index, PRIMARY_CONTEXT_MIB)
    return SUCCESS


def allocate(index: int, mib: int) -> None:
    """Hold memory on a visible GPU, for as long as this process or a fork of it lives.

    Where CUDA does not start this warns and holds nothing, as a script does that falls back to the CPU.
    """
    if not SIMULATED:
        import torch

        if torch.cuda.is_available():
            _kept.append(torch.ones(mib << 20, dtype=torch.uint8, device=f"cuda:{index}"))
    elif status := cuda_status():
        os.write(2, f"UserWarning: CUDA initialization: error {status}. Training on the CPU.\n".encode())
    elif index < len(visible()):
        _hold("memory", visible()[index], mib)
    else:
        raise RuntimeError("CUDA error: invalid device ordinal")


def touch() -> None:
    """Start CUDA without allocating: every visible GPU is mapped, and the driver does not list the process."""
    if SIMULATED:
        for card in visible() if cuda_status() == SUCCESS else ():
            _hold("context", card, CONTEXT_MIB)
    else:
        import torch

        torch.cuda.is_available()


def watch(map_control: bool = False) -> None:
    """Open the GPUs as a monitor does, holding no memory."""
    if SIMULATED:
        for card in cards():
            _open(f"nvidia{card.minor}", mapped=False)
        if can_open("nvidia-uvm"):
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
    with open("/etc/lab-side") as side, open("/lab/nodeproc/self/stat", "rb") as own:
        text = own.read()
        node_pid, started = int(text.split()[0]), int(text.rpartition(b")")[2].split()[19])
        name = f"{kind}_{card.minor}_{mib}_{side.read()}_{os.getpid()}_{node_pid}_{started}_{len(_kept)}"
    # Locked under a hidden name first, or a reader could take it for released.
    descriptor = os.open(f"{LEDGER}/.{name}", os.O_RDWR | os.O_CREAT)
    os.fchmod(descriptor, 0o666)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.rename(f"{LEDGER}/.{name}", f"{LEDGER}/{name}")
