"""The numbers that the assert task of the role gpu_verify judges. No I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._core.settings import MOST_IDLE_MIB, Target
from .._play.node import NodePlay


def readings_of(result: Mapping[str, Any], targets: Sequence[Target], node: NodePlay) -> list[dict[str, Any]]:
    """Makes a row for each GPU of these targets, and one for a container without a GPU.

    The limits come from the controller's own settings, so no answer of the node can widen them.
    """
    rows = []
    for container in result["containers"]:
        for target in (each for each in targets if _is_about(container, each)):
            settings, is_resume = target.settings, bool(target.request and target.request.resumes)
            only_its_job = settings.reset.scope == "job" or is_resume or (settings.named and node.playbook == "reset")
            may_share = node.playbook != "verify" and (only_its_job or settings.shares_gpus)
            # A step that has failed before its reading has said why, and leaves nothing to judge.
            for gpu in container.get("gpus") or ([] if result["failures"] else [{}]):
                # A stop that was refused has only its first reading.
                used = (
                    gpu.get("before_mib") if result["failures"] and gpu.get("used_mib") is None else gpu.get("used_mib")
                )
                rows.append(
                    {
                        "text": _in_words(container["vmid"], gpu.get("index"), used),
                        "gpu": gpu.get("index"),
                        "used_mib": used,
                        "limit_mib": max(settings.verify.max_used_mib, MOST_IDLE_MIB if may_share else 0),
                        "kept_by_others": (may_share and bool(gpu.get("holder_count")))
                        or (settings.reset.scope == "container" and _only_neighbours_hold(container, gpu)),
                        "holders_only": settings.verify.holders_only,
                        "has_holder": not used and not may_share and _is_held(container, gpu, bool(result["failures"])),
                    }
                )
    return rows


def _only_neighbours_hold(container: Mapping[str, Any], gpu: Mapping[str, Any]) -> bool:
    places = {holder["vmid"] for holder in container.get("holders", ()) if gpu.get("index") in holder["gpus"]}
    return bool(places) and container["vmid"] not in places


def _is_held(container: Mapping[str, Any], gpu: Mapping[str, Any], has_failed: bool) -> bool:
    """Whether the module has found a GPU in use that shows no memory. Not every card reports its memory."""
    return not container.get("clean") and bool(gpu.get("holder_count") or not (has_failed or container.get("findings")))


def _is_about(container: Mapping[str, Any], target: Target) -> bool:
    is_job = not target.settings.named or container.get("job_name") == target.settings.job.name
    return is_job and target.container in (container["vmid"], container["name"])


def _in_words(vmid: int, index: int | None, used_mib: object) -> str:
    if index is None:
        return f"no GPU of container {vmid} was read"
    return f"GPU {index} of container {vmid} shows {'no value' if used_mib is None else f'{used_mib} MiB'}"
