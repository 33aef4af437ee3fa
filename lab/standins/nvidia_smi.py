"""A stand-in for the CSV queries of `nvidia-smi`, over the simulated GPUs. It imports little, to start as fast."""

from __future__ import annotations

import os
import sys
import time

from . import ledger, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..workloads import gpu
else:
    from workloads import gpu

TOTAL_MIB, RESERVED_MIB = 81559, 479
_ONCE_OPENED = "/run/once-opened"  # what the driver shows only after the cards were first opened
CONSTANT = {
    "name": "NVIDIA H100 80GB HBM3",
    "driver_version": gpu.loaded_version(),
    "memory.total": f"{TOTAL_MIB} MiB",
    "memory.reserved": f"{RESERVED_MIB} MiB",
    "utilization.gpu": "0 %",
    "utilization.memory": "0 %",
    "power.draw": "122.00 W",
    "power.limit": "700.00 W",
    "pstate": "P0",
    "temperature.gpu": "34",
    "gpu_recovery_action": "None",
    "reset_status.reset_required": "No",
    "ecc.errors.uncorrected.volatile.total": "0",
    "remapped_rows.pending": "No",
    "remapped_rows.failure": "No",
    "retired_pages.pending": "[N/A]",
    "compute_mode": "Default",
    "mig.mode.current": "Disabled",
    "persistence_mode": "Enabled",
    "display_active": "Disabled",
}
GPU_FIELDS = (*CONSTANT, "index", "uuid", "pci.bus_id", "memory.used", "memory.free")
APP_FIELDS = ("gpu_uuid", "gpu_bus_id", "pid", "process_name", "name", "used_memory", "used_gpu_memory")


class Refusal(Exception):
    """Arguments: the message and the exit status."""


def main() -> int:
    side = state.side()
    faults: dict[str, Any] = {}
    # The lab takes its own readings through /lab/bin, uncounted and free of faults.
    for_the_lab = sys.argv[0].startswith("/lab/")
    if not for_the_lab:
        state.log_call(f"nvidia-smi.{side}", " ".join(sys.argv[1:]))
        faults = state.faults(side)
        if "after" in faults and state.count_calls(f"nvidia-smi.{side}") <= faults["after"]:
            faults = {}
    if side == "node" and os.path.exists(_ONCE_OPENED):
        os.system(f"cp -R {_ONCE_OPENED}/. /lab/kernel && rm -r {_ONCE_OPENED}")
    status = _misbehave(faults)
    if status is not None:
        return status
    try:
        options = _parse(sys.argv[1:])
        if not for_the_lab:
            _require_driver()
        if "-l" in options:
            gpu.watch(map_control=True)
        while True:
            for line in _answer(options, side, faults):
                print(line)
            if "-l" not in options:
                return 0
            sys.stdout.flush()
            time.sleep(float(options["-l"] or 5))
    except Refusal as refusal:
        print(refusal.args[0])  # the real one also reports errors on stdout
        return int(refusal.args[1])


def _misbehave(faults: dict[str, Any]) -> int | None:
    """Act out the faults that do not depend on the query. Returns an exit status if that was all."""
    if faults.get("hang"):
        state.hang()
    time.sleep(faults.get("delay", 0))
    if "signal" in faults:
        os.kill(os.getpid(), faults["signal"])
    if "flood" in faults:
        rows = "0, 0 MiB\n" * 4096
        for done in range(0, faults["flood"], len(rows)):
            sys.stdout.write(rows[: faults["flood"] - done])
        return 0
    if faults.keys() & {"stdout", "stderr", "rc"}:
        sys.stdout.write(faults.get("stdout", ""))
        sys.stderr.write(faults.get("stderr", ""))
        return int(faults.get("rc", 0))
    return None


def _require_driver() -> None:
    """Fail as NVML does when it cannot start. It does not need /dev/nvidia-uvm."""
    version = gpu.library_version("libnvidia-ml")
    if version is None:
        raise Refusal("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.", 12)
    if not os.path.isdir(os.path.dirname(gpu.DRIVER)) or os.path.isfile("/dev/nvidiactl"):
        raise Refusal("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", 9)
    if version != gpu.loaded_version():
        shown = ".".join(version.split(".")[:2])
        raise Refusal(f"Failed to initialize NVML: Driver/library version mismatch\nNVML library version: {shown}", 18)
    if gpu.cards() and not gpu.can_open("nvidiactl"):
        if gpu.is_device("nvidiactl") and os.geteuid():
            raise Refusal("Failed to initialize NVML: Insufficient Permissions", 4)
        raise Refusal("Failed to initialize NVML: GPU access blocked by the operating system", 17)


def _parse(words: list[str]) -> dict[str, str]:
    options = {}
    while words:
        name, _, value = words.pop(0).partition("=")
        name = {"--loop": "-l", "--id": "-i", "--list-gpus": "-L"}.get(name, name)
        if name not in ("--query-gpu", "--query-compute-apps", "--format", "-l", "-i", "-L"):
            raise Refusal(f"ERROR: Option {name} is not recognized. Please run 'nvidia-smi -h'.", 2)
        if not value and words and not words[0].startswith("-"):
            value = words.pop(0)
        options[name] = value
    return options


def _answer(options: dict[str, str], side: str, faults: dict[str, Any]) -> list[str]:
    cards = {
        index: card
        for index, card in enumerate(gpu.cards())
        if index not in faults.get("missing", ())
        and ("-i" not in options or {str(index), card.uuid} & set(options["-i"].split(",")))
    }
    if not cards:
        raise Refusal("No devices were found", 6)
    lost = [
        f"Unable to determine the device handle for GPU{index}: {cards.pop(index).bus.upper()}: Unknown Error"
        for index in faults.get("lost", ())
        if index in cards
    ]
    entries = ledger.entries(faults.get("linger", 0))
    if "--query-compute-apps" in options:
        rows = _app_rows(cards, entries, side, faults)
        return lost + _csv(rows, options["--query-compute-apps"], APP_FIELDS, options.get("--format", ""), faults)
    rows = [_gpu_row(index, card, entries, faults) for index, card in cards.items()]
    if "--query-gpu" in options:
        return lost + _csv(rows, options["--query-gpu"], GPU_FIELDS, options.get("--format", ""), faults)
    if "-L" in options:
        return lost + [f"GPU {row['index']}: {row['name']} (UUID: {row['uuid']})" for row in rows]
    return lost + [f"{row['index']}  {row['name']} (simulated)  {row['memory.used']} used" for row in rows]


def _gpu_row(index: int, card: gpu.Card, entries: list[ledger.Entry], faults: dict[str, Any]) -> dict[str, str]:
    idle = faults.get("idle_mib", 0)
    used = sum(entry.mib for entry in entries if entry.minor == card.minor)
    used += idle.get(index, 0) if isinstance(idle, dict) else idle
    return {
        **CONSTANT,
        "index": str(index),
        "uuid": card.uuid,
        "pci.bus_id": f"0000{card.bus.upper()}",
        "memory.used": f"{used} MiB",
        "memory.free": f"{max(TOTAL_MIB - RESERVED_MIB - used, 0)} MiB",
        **faults.get("values", {}).get(index, {}),
    }


def _app_rows(
    cards: dict[int, gpu.Card], entries: list[ledger.Entry], side: str, faults: dict[str, Any]
) -> list[dict[str, str]]:
    rows = []
    for index, card in cards.items():
        held: dict[tuple[str, str], int] = {}
        for entry in entries:
            if entry.minor == card.minor and entry.kind == "memory" and side in ("node", entry.side):
                process = (entry.node_pid if side == "node" else entry.pid, entry.process_name())
                held[process] = held.get(process, 0) + entry.mib
        held.update({(str(pid), name): mib for on, pid, mib, name in faults.get("extra_apps", ()) if on == index})
        for (pid, name), mib in held.items():
            values = (card.uuid, f"0000{card.bus.upper()}", pid, name, name, f"{mib} MiB", f"{mib} MiB")
            rows.append(dict(zip(APP_FIELDS, values)))
    return rows


def _csv(
    rows: list[dict[str, str]], query: str, known: tuple[str, ...], form: str, faults: dict[str, Any]
) -> list[str]:
    fields, flags = query.split(","), form.split(",")
    for field in fields:
        if field not in known or field in faults.get("rejected", ()):
            raise Refusal(f'Field "{field}" is not a valid field to query.\n', 2)
    if "csv" not in flags:
        raise Refusal("\"--format=\" switch is missing. Please run 'nvidia-smi -h' for help.", 2)
    header = [f"{field} [MiB]" if "memory" in field else field for field in fields]
    table = [[row[field] for field in fields] for row in rows]
    if "nounits" in flags:
        table = [[value.removesuffix(" MiB").removesuffix(" %").removesuffix(" W") for value in line] for line in table]
    return [", ".join(line) for line in (table if "noheader" in flags else [header, *table])]
