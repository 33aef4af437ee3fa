"""How a deployment is shown. No I/O."""

from __future__ import annotations

from ...module_utils._core.results.common import DeploymentResult
from .blocks import counted


def describe_code(deployment: DeploymentResult) -> str:
    """Says in one line which code a deployment holds, and who deployed it when."""
    parts = [f"release {deployment['release']}"] if deployment["release"] else []
    if deployment["revision"]:
        parts.append(f"git {deployment['revision'][:10]}{' (dirty)' if deployment['dirty'] else ''}")
    if deployment["files"]:
        parts.append(counted(len(deployment["files"]), "file", "files"))
    if deployment["by"]:
        parts.append(f"by {deployment['by']} at {deployment['at']}")
    return ", ".join(parts) or "no code"
