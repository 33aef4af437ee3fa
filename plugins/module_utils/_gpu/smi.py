"""What nvidia-smi and /proc/driver/nvidia print, as plain values. No I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from .._core.failure import Failure, failure
from .._core.mask import mask, shorten

REQUIRED_FIELDS = ("index", "uuid", "pci.bus_id", "memory.used")
HEALTH_FIELDS = (
    "pstate",
    "temperature.gpu",
    "compute_mode",
    "gpu_recovery_action",
    "remapped_rows.pending",
    "remapped_rows.failure",
    "retired_pages.pending",
)
APPS_QUERY = ("nvidia-smi", "--query-compute-apps=gpu_uuid,pid,used_memory", "--format=csv,noheader")

_BUS = re.compile(r"[0-9A-Fa-f]{0,4}([0-9A-Fa-f]{4}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])")
_MIB = re.compile(r"([0-9]{1,9}) MiB")
_NO_ANSWER = re.compile(r"\[?(N/A|Not Supported|Insufficient Permissions|Requested functionality .*)\]?")
_BROKEN_DRIVER = (
    ("driver_mismatch", 18, "version mismatch"),
    ("driver_not_loaded", 9, "couldn't communicate with the NVIDIA driver"),
    ("gpu_missing", 15, "Unable to determine the device handle"),
    ("no_devices", 6, "No devices were found|No supported GPUs"),
    ("device_access_lost", 17, "Failed to initialize NVML: (Unknown Error|GPU access blocked)"),
)


class Card(NamedTuple):
    """A GPU as the node's kernel knows it."""

    minor: int
    bus: str
    uuid: str | None


class Gpu(NamedTuple):
    """A GPU as one nvidia-smi reports it."""

    index: int  # type: ignore[assignment]
    uuid: str
    bus: str
    used_mib: int | None
    memory_text: str = ""
    trouble: str | None = None
    minor: int | None = None

    def __str__(self) -> str:
        return f"GPU {self.index}"


class Rows(NamedTuple):
    """The GPUs that nvidia-smi listed, and what was wrong with its answer."""

    gpus: list[Gpu]
    faults: list[Failure]


class App(NamedTuple):
    """A process that the driver lists on a GPU."""

    uuid: str
    pid: int
    used_mib: int | None


def gpu_query(fields: Sequence[str]) -> tuple[str, ...]:
    """The command that asks for these fields of every GPU."""
    return "nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader"


def fields_without_rejected(fields: Sequence[str], status: int, text: str) -> tuple[str, ...] | None:
    """The fields to ask for instead, if an old driver has turned down a health field."""
    found = re.search(r'Field "([^"]+)" is not a valid field', text)
    if status != 2 or not found or found[1] not in fields or found[1] in REQUIRED_FIELDS:
        return None
    kept = tuple(field for field in fields if field != found[1])
    return (*kept, "reset_status.reset_required") if found[1] == "gpu_recovery_action" else kept


def _mib(text: str) -> int | None:
    found = _MIB.fullmatch(text)
    return int(found[1]) if found else None


def _trouble(row: dict[str, str]) -> str | None:
    for field, value in row.items():
        if _NO_ANSWER.fullmatch(value):
            continue
        if (
            value in ("[GPU requires reset]", "[Unknown Error]", "[GPU is lost]", "ERR!", "Prohibited")
            or (field == "gpu_recovery_action" and value != "None")
            or (field.endswith(("pending", "failure", "reset_required")) and value in ("Yes", "1"))
        ):
            return f"{field} is {_quote(value)}"
    return None


def _parse_row(fields: Sequence[str], line: str) -> Gpu | None:
    cells = [cell.strip() for cell in line.split(",")]
    if len(cells) != len(fields) or not all(cells):
        return None
    row = dict(zip(fields, cells))
    bus = _BUS.fullmatch(row["pci.bus_id"])
    if not (bus and re.fullmatch(r"[0-9]{1,3}", row["index"]) and re.fullmatch(r"GPU-[0-9a-f-]{8,40}", row["uuid"])):
        return None
    memory = row["memory.used"]
    if _mib(memory) is None and not _NO_ANSWER.fullmatch(memory) and not _trouble(row):
        return None
    return Gpu(int(row["index"]), row["uuid"], bus[1].lower(), _mib(memory), memory, _trouble(row))


def _quote(text: str) -> str:
    return shorten(mask(text[:2000]), 160)


def _exit_fault(status: int, text: str) -> Failure:
    if status == 127:
        return failure("smi_missing", "nvidia-smi is not installed, or not in a standard folder")
    if not text.strip() or (status > 128 and status != 255 and len(text) < 60):  # the shell may add "Killed"
        how = f"was killed by signal {status - 128}" if 128 < status < 255 else f"exited with {status}"
        return failure("empty_output", f"nvidia-smi printed nothing and {how}")
    by_text = (code for code, _status, words in _BROKEN_DRIVER if re.search(words, text))
    by_status = (code for code, known, _words in _BROKEN_DRIVER if status == known)
    code = next(by_text, None) or next(by_status, "smi_failed" if status else "unreadable_output")
    return failure(code, f"nvidia-smi exited with {status}: {_quote(text)}")


def parse_gpus(fields: Sequence[str], status: int, text: str) -> Rows:
    """Reads the answer to `gpu_query`. A line that is no whole row is a fault, and so is a bad exit status."""
    gpus: list[Gpu] = []
    other_lines = []
    for line in filter(str.strip, text.split("\n")):
        gpu = _parse_row(fields, line)
        if gpu is None or any(gpu.uuid == seen.uuid or gpu.bus == seen.bus or gpu.index == seen.index for seen in gpus):
            other_lines.append(line)
        else:
            gpus.append(gpu)
    if status or not gpus:
        return Rows(gpus, [_exit_fault(status, "\n".join(other_lines) or text)])
    return Rows(gpus, [_line_fault(line) for line in other_lines[:8]])


def _line_fault(line: str) -> Failure:
    if "device handle" in line:
        return failure("gpu_missing", f"nvidia-smi says: {_quote(line)}")
    return failure("unreadable_output", f"cannot read this line of nvidia-smi: {_quote(line)}")


def parse_apps(status: int, text: str) -> list[App] | None:
    """Reads the answer to APPS_QUERY. None if there is no list; an empty list is normal."""
    rows = [[cell.strip() for cell in line.split(",")] for line in text.split("\n") if line.strip()]
    apps = [
        App(row[0], int(row[1]), _mib(row[2])) for row in rows if len(row) == 3 and re.fullmatch(r"\d{1,10}", row[1])
    ]
    return None if status else apps


def parse_card(information: str) -> Card | None:
    """Reads a GPU's `information` file. None if it does not give the minor and the bus."""
    rows = (row.partition(":") for row in information.split("\n"))
    entries = {key.strip(): value.strip() for key, _colon, value in rows}
    bus = _BUS.fullmatch(entries.get("Bus Location", ""))
    if not bus or not re.fullmatch(r"[0-9]{1,3}", entries.get("Device Minor", "")):
        return None
    uuid = entries.get("GPU UUID", "")
    return Card(int(entries["Device Minor"]), bus[1].lower(), uuid if re.fullmatch(r"GPU-[0-9a-f-]+", uuid) else None)


def is_named(name: str, uuid: str | None, index: int | None = None) -> bool:
    """Whether a user's name for a GPU, which is an index or the start of a UUID, means this GPU."""
    return name == str(index) or bool(uuid and uuid.lower().startswith(name.lower()))
