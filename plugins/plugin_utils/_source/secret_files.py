"""Finds the run's own inventory and variable files in a source, where they hold a value of gpu_job_env."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...module_utils._core.escapes import occurrences
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.manifest import lies_in
from ...module_utils._core.mask import secret_values
from .._settings.host import Variables
from .._settings.options import parse_option, unread_options

_READ_BY_ANSIBLE = ("", ".yml", ".yaml", ".json", ".ini", ".toml")
_MOST_BYTES = 16 << 20


def files_within(root: str, paths: Iterable[str]) -> list[str]:
    """Those of the files at or below these paths that lie in `root`, relative to it."""

    def files_at(path: str) -> Iterator[str]:
        if os.path.isfile(path):
            yield path
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from (os.path.join(folder, name) for name in names if Path(name).suffix in _READ_BY_ANSIBLE)

    found = {os.path.realpath(file) for path in paths for file in files_at(path)}
    return sorted(os.path.relpath(file, root) for file in found if lies_in(file, [root]) and os.path.isfile(file))


def _entries_with_env(host: Variables) -> Iterator[Mapping[str, Any]]:
    yield {"env": host.get("gpu_job_env") or {}}
    for container in host.containers(unread_options(("env",))):
        yield container.entry
        yield from map(container.settings_of, container.jobs.names)


def secrets_of_inventory(variables: Mapping[str, Any]) -> set[str]:
    """The secrets of every host, also outside -l: one node's file must not reach another either."""
    secrets = set()
    for name in variables.get("groups", {}).get("all", ()):
        # A host whose variables cannot be read fails by itself, if it takes part.
        with suppress(GpuOpsError):
            for entry in _entries_with_env(Variables.of_host(variables, name)):
                secrets.update(secret_values(parse_option("env", entry.get("env")) or {}))
    return secrets


def holding(root: str, names: Iterable[str], secrets: set[str]) -> list[str]:
    """Those of these files in which one of the secrets, or a line of one, is written."""
    wanted = {*secrets, *(line.strip() for secret in secrets for line in secret.split("\n") if len(line) > 20)}

    def holds_one(path: str) -> bool:
        if not os.access(path, os.R_OK):  # then it cannot be shipped either
            return False
        with open(path, encoding="utf-8", errors="replace") as file:
            text = file.read(_MOST_BYTES)
        readings = {text, text.replace("''", "'")}  # as YAML writes a quote between quotes
        return any(occurrences(secret, reading) for secret in wanted for reading in readings)

    return [name for name in names if wanted and holds_one(os.path.join(root, name))]
