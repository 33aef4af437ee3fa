"""What pct_deploy does on the node before it enters any container."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from typing import Any

from .._core.failure import GpuOpsError
from .._core.settings import require_source, source_key
from .._core.threads import within
from .._target.container import Container
from .._target.node import Node
from .upload import hold_spool, remove_spool, sweep_spools


def receive(node: Node) -> bool:
    """False if the controller has to send an archive first."""
    options = node.options
    for container in node.containers:
        if not container.settings.deployment:
            require_source(container.settings)
    if options.get("spool"):
        hold_spool(options["spool"])
        node.on_close.callback(remove_spool, options["spool"])
    if options.get("spool") or node.check_mode or options["state"] in ("switched", "started"):
        return True
    sweep_spools(container.vmid for container in node.containers)
    lacking = set(node.each(lambda container: _plainly_lacks(container, options["trees"])).values())
    # One upload has to serve all, so the glance counts only if it tells the whole story.
    if lacking and None not in lacking and not options["single_files"] and not node.failed:
        node.facts["missing"] = sorted(map(str, lacking))
    return not node.failed and "missing" not in node.facts


def _plainly_lacks(container: Container, trees: Mapping[str, Any]) -> str | None:
    """The release's id, if a glance from the node shows it is not there. That saves a pct start and decides nothing."""
    settings = container.settings
    init = next((each for each in container.reader.scan() if each.ct_pid == 1), None)
    if settings.deployment or not settings.deploy.src or init is None:
        return None
    wanted: str = trees[source_key(settings)]["id"]
    folder = glob.escape(f"/proc/{init.pid}/root{settings.deploy.dest}/releases")
    stuck = GpuOpsError("timeout", f"{settings.deploy.dest} does not answer")
    present = within(settings.probe_timeout, lambda: glob.glob(f"{folder}/*"), stuck)
    return wanted if present and not any(f"/{wanted}" in path for path in present) else None
