"""Keeps what the collection has saved on the controller out of a source."""

from __future__ import annotations

import glob
import os
from contextlib import suppress

from ...module_utils._core.settings import Settings
from .._settings.host import Variables


def without_own_output(settings: Settings, report_dir: str | None, variables: Variables) -> Settings:
    """Leaves reports and fetched results out of the source, or each of them would make a new release."""
    if not settings.deploy.src:
        return settings
    results = _real_path(variables.parsed("gpu_fetch_dest"))
    folders = [_real_path(report_dir)] if report_dir else []
    with suppress(OSError):
        present = set(os.listdir(results))
        fetched = sorted(present.intersection(variables.raw["groups"]["all"]))
        whole = fetched and len(fetched) == len(present)
        folders += [results] if whole else [os.path.join(results, node) for node in fetched]
    inside = (os.path.relpath(folder, _real_path(settings.deploy.src)) for folder in folders)
    lines = [f"/{glob.escape(path)}" for path in inside if not path.startswith("..")]
    return settings._replace(deploy=settings.deploy._replace(exclude=(*settings.deploy.exclude, *lines)))


def _real_path(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))
