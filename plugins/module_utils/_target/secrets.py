"""Learns what to mask from the records of a container's jobs, whoever deployed them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from .._core.mask import remember_environment, remember_secrets, secret_values
from .._core.text import decode
from .._linux.files import read_file
from .._linux.process import Process
from .._linux.script import ShellFunction
from .._linux.units import is_ours
from .shell import Shell

STATE_ROOT = "/var/lib/gpuops"
_MOST_BYTES = 64 << 20
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_VARIABLE = re.compile(rf"\s*({_STRING}\s*:\s*{_STRING})\s*,?")

_READ_RECORDS = ShellFunction("""
    read_job_records() (
      for record in "$1"/*/history.json "$1"/*/run.json; do
        [ ! -f "$record" ] || head -c "$2" -- "$record" 2>/dev/null
      done | head -c "$3"
    )""")


def _variables_in(records: str, key: str) -> Iterator[dict[str, str]]:
    """Yields each variable under a key. The records are searched and not parsed, so a damaged one gives what it can."""
    for environment in re.finditer(rf'"{key}":\s*\{{', records):
        position = environment.end()
        while variable := _VARIABLE.match(records, position):
            position = variable.end()
            with suppress(ValueError):
                yield json.loads(f"{{{variable[1]}}}")


def learn_secrets(shell: Shell) -> None:
    """Remembers the values of every recorded gpu_job_env as secrets. A damaged record is no failure."""
    script = _READ_RECORDS(STATE_ROOT, _MOST_BYTES // 4, _MOST_BYTES)
    records = shell.run(script, "reading the jobs' records", limit=2 * _MOST_BYTES).text
    remember_secrets(value for variable in _variables_in(records, "env") for value in secret_values(variable))
    for variable in _variables_in(records, "public"):  # only a job's last run has this key
        remember_environment({}, variable)


def learn_secrets_of_neighbours(processes: Iterable[Process]) -> None:
    """Remembers the secrets in the command lines of other containers' jobs, whose records cannot be read."""
    for process in processes:
        if process.unit and is_ours(process.unit) and not process.opaque:
            with suppress(OSError):
                entries = decode(read_file(f"/proc/{process.pid}/environ")).split("\0")
                values = secret_values(dict(entry.partition("=")[::2] for entry in entries))
                remember_secrets(value for value in values if value in process.command)
