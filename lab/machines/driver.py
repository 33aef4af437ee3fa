"""What the simulated NVIDIA driver shows of itself: its files in /proc and /sys, its libraries and its programs."""

from __future__ import annotations

import platform
import shutil
from pathlib import Path

from .. import tools
from ..common import SOURCE, empty_folder, make_folder, make_link, write_file
from ..workloads.gpu import DRIVER_VERSION, Card

MAJOR, UVM_MAJOR = 195, 239
LIBRARIES = f"lib/{platform.machine()}-linux-gnu"  # below /usr
IN_USR = f"bin/nvidia-smi local/bin/nvidia-smi local/nvidia {LIBRARIES}/libcuda.so* {LIBRARIES}/libnvidia-*"
PROGRAMS = {"modprobe": "sbin", "modinfo": "sbin", "nvidia-modprobe": "bin"}
# Below the node's /lab: the driver as it is on disk, and what the kernel shows while it is loaded.
INSTALLED, LOADED = "nvidia.ko", "kernel"
MOUNTS = {"/proc/driver": "driver", "/proc/devices": "devices", "/sys/module": "module"}
OTHER_DEVICES = "Character devices:\n  1 mem\n  5 /dev/tty\n136 pts\n{}\nBlock devices:\n  7 loop\n"


def write_module(lab: Path, cards: list[Card], version: str) -> None:
    """Put the kernel's part of that version of the driver on the node's disk."""
    files = {
        "devices": OTHER_DEVICES.format(f"{MAJOR} nvidia\n{MAJOR} nvidiactl\n{UVM_MAJOR} nvidia-uvm\n"),
        "module/nvidia/version": f"{version}\n",
        "driver/nvidia/version": (
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\n"
            "GCC version:  gcc version 12.2.0 (Debian 12.2.0-14)\n"
        ),
        **{f"driver/nvidia/gpus/{card.bus}/information": _information(card) for card in cards},
    }
    for name, text in files.items():
        write_file(lab / INSTALLED / name, text)


def install(lab: Path, cards: list[Card]) -> None:
    """Put the driver into a node's /lab, and load it."""
    write_module(lab, cards, DRIVER_VERSION)
    load(lab)
    usr = lab / "usr"
    for library in ("libcuda", "libnvidia-ml"):
        built = lab / f"{library}.so"
        tools.compile_library(SOURCE / "standins/libcuda.c", built, f"{library}.so.1")
        write_file(usr / LIBRARIES / f"{library}.so.{DRIVER_VERSION}", built.read_bytes(), 0o755)
        make_link(usr / LIBRARIES / f"{library}.so.1", f"{library}.so.{DRIVER_VERSION}")
    for name, folder in PROGRAMS.items():
        write_file(usr / folder / name, (lab / "bin" / name).read_bytes(), 0o755)


def load(lab: Path) -> None:
    """Show the driver in /proc and /sys as it is when freshly loaded."""
    unload(lab)
    shutil.copytree(lab / INSTALLED, lab / LOADED, dirs_exist_ok=True)


def unload(lab: Path) -> None:
    """Remove the driver from /proc and /sys."""
    # The folders and the file are mounted elsewhere, so they are emptied and not replaced.
    for name in ("driver", "module"):
        make_folder(lab / LOADED / name)
        empty_folder(lab / LOADED / name)
    write_file(lab / LOADED / "devices", OTHER_DEVICES.format(""))


def is_part_of_it(path: str) -> bool:
    """Whether a path of the host is one of a real driver's files, or a folder of them."""
    found = Path(path)
    if found.is_relative_to("/usr/local/nvidia") or found.name.startswith(("libcuda.", "libnvidia-", "nvidia-smi")):
        return True
    return any((found / name).exists() for name in ("libcuda.so.1", "lib64/libcuda.so.1", "nvidia-smi"))


def _information(card: Card) -> str:
    """The text of /proc/driver/nvidia/gpus/<bus>/information."""
    return (
        "Model: \t\t NVIDIA H100 80GB HBM3\n"
        "IRQ:   \t\t 16\n"
        f"GPU UUID: \t {card.uuid}\n"
        "Bus Type: \t PCIe\n"
        f"Bus Location: \t {card.bus}\n"
        f"Device Minor: \t {card.minor}\n"
        "GPU Excluded:\t No\n"
    )
