"""The probe that starts CUDA, and what its answer means. No I/O."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._core.mask import shorten
from .._linux.script import ShellFunction

# For any Python 3. It creates no context, so it also works on a GPU that is full.
_PROGRAM = r"""
import ctypes, os
cuda = ctypes.CDLL("libcuda.so.1")
with open("/proc/self/maps", errors="replace") as maps:
    paths = [line.split(None, 5)[5].strip() for line in maps if "/libcuda.so" in line]
print("library", *paths[:1], flush=True)
count = ctypes.c_int(0)
error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
print("result", error, count.value, flush=True)
os._exit(0)
"""
_RUN_PROBE = ShellFunction("""
    run_cuda_probe() (
        cd "$2" 2>/dev/null || :
        python=$(command -v python3 || command -v python) && exec "$python" -I -S -c "$1"
    )
""")

NO_DEVICE = 100
_LIBRARY_ERRORS = (34, 35, 803, 804)
_MEANINGS = {
    34: "the library is only a stub",
    35: "the driver is too old for the library",
    NO_DEVICE: "it sees no GPU",
    802: "the node's nvidia-fabricmanager is not ready",
    803: "the library does not match the node's driver",
    804: "the library is newer than the node's driver, which this GPU does not allow",
}


class CudaAnswer(NamedTuple):
    """What came of calling cuInit."""

    library: str  # the file that libcuda.so.1 led to
    error: int | None  # CUDA's own number. None if the call never returned
    gpus: int = 0
    problem: str | None = None  # how a probe ended that gave no result

    @property
    def blames_library(self) -> bool:
        """Whether another libcuda might work."""
        return self.error in _LIBRARY_ERRORS

    def __str__(self) -> str:
        if self.error is None:
            return f"the program that calls cuInit {self.problem}"
        if self.error == 0:
            return f"cuInit finds {self.gpus} GPU{'' if self.gpus == 1 else 's'}"
        meaning = f": {_MEANINGS[self.error]}" if self.error in _MEANINGS else ""
        return f"cuInit gave error {self.error}{meaning}"


def probe_command(folder: str) -> list[str]:
    """The command that calls cuInit through the first Python on the PATH, in that folder if it can be entered."""
    return ["/bin/sh", "-c", str(_RUN_PROBE(_PROGRAM, folder))]


def parse_answer(text: str, problem: str | None) -> CudaAnswer | None:
    """Reads what the probe printed. None if there was no Python, or no libcuda for it to load."""
    library = re.search(r"^library ?(.*)$", text, re.MULTILINE)
    if not library:
        return None
    result = re.search(r"^result ([0-9]{1,9}) ([0-9]{1,4})$", text, re.MULTILINE)
    path = shorten(library[1], 300)
    return CudaAnswer(path, int(result[1]), int(result[2])) if result else CudaAnswer(path, None, 0, problem)
