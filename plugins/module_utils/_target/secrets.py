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
ENV_COPIES = "env"  # in a job's folder: a copy of each .env file that was deployed
MOST_ENV_BYTES = 256 << 10
_MOST_BYTES = 64 << 20
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_VARIABLE = re.compile(rf"\s*({_STRING}\s*:\s*{_STRING})\s*,?")
_PLACED_FILE = re.compile(rf'"dest":\s*({_STRING}),\s*"sha256":\s*"([0-9a-f]{{64}})"')
_ENV_FILE = re.compile(r"\.env(?:rc)?$|(?:^|/)\.env[._-](?!example|sample|template|dist)[^/]*$")
_ENV_LINE = re.compile(
    r"""^\ufeff?[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\n]*))""",
    re.MULTILINE | re.DOTALL,
)

# A single file that was deployed before 2.0.0 has only the copy that a rollback needs, which is named by its hash.
_READ_ENV_FILES = ShellFunction(r"""
    read_env_files() (
      root=$1 copies=$2 most=$3 most_of_all=$4
      shift 4
      print_copies() { for copy; do [ ! -f "$copy" ] || { head -c "$most" -- "$copy"; printf '\0'; }; done; }
      {
        print_copies "$root"/*/"$copies"/*
        for sha256; do print_copies "$root"/*/files/"$sha256"; done
      } | head -c "$most_of_all"
    )""")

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


def is_env_file(path: str) -> bool:
    """Whether a file has a name such as .env, .env.prod or prod.env."""
    return bool(_ENV_FILE.search(path))


def env_file_secrets(text: str) -> Iterator[str]:
    """Yields the values of a .env file that must be hidden, both as they are written and as a program reads them."""
    for name, escaped, literal, bare in _ENV_LINE.findall(text):
        unescaped = re.sub(r"\\(.)", lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), escaped)
        for value in (escaped, unescaped, literal, re.split(r"\s#", bare)[0].strip()):
            yield from secret_values({name: value})


def learn_secrets(shell: Shell) -> None:
    """Remembers the values of every recorded gpu_job_env and .env file as secrets. A damaged record is no failure."""
    script = _READ_RECORDS(STATE_ROOT, _MOST_BYTES // 4, _MOST_BYTES)
    records = shell.run(script, "reading the jobs' records", limit=2 * _MOST_BYTES).text
    remember_secrets(value for variable in _variables_in(records, "env") for value in secret_values(variable))
    for variable in _variables_in(records, "public"):  # only a job's last run has this key
        remember_environment({}, variable)
    hashes = {sha256 for dest, sha256 in _PLACED_FILE.findall(records) if is_env_file(dest[1:-1])}
    script = _READ_ENV_FILES(STATE_ROOT, ENV_COPIES, MOST_ENV_BYTES, _MOST_BYTES // 4, *hashes)
    for text in shell.run(script, "reading the jobs' .env files", limit=_MOST_BYTES).text.split("\0"):
        remember_secrets(env_file_secrets(text))


def learn_secrets_of_neighbours(processes: Iterable[Process]) -> None:
    """Remembers the secrets in the command lines of other containers' jobs, whose records cannot be read."""
    for process in processes:
        if process.unit and is_ours(process.unit) and not process.opaque:
            with suppress(OSError):
                entries = decode(read_file(f"/proc/{process.pid}/environ")).split("\0")
                values = secret_values(dict(entry.partition("=")[::2] for entry in entries))
                remember_secrets(value for value in values if value in process.command)
