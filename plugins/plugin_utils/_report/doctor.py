"""Shows the doctor's findings. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...module_utils._core.results.doctor import ProblemResult
from .blocks import Block, Verbatim


def _problem_blocks(problems: Iterable[ProblemResult], where: str) -> Iterator[Block]:
    for problem in problems:
        yield f"{'PROBLEM' if problem['blocks_jobs'] else 'Warning'} {where}, {problem['name']}: {problem['seen']}."
        if problem["commands"]:
            commands = [f"  {command}" for command in problem["commands"]]
            yield Verbatim(f"  {problem['advice']} As root on the node", commands, pasteable=True)
        else:
            yield f"  {problem['advice']}"


def node_blocks(node: Mapping[str, Any]) -> Iterator[Block]:
    """Shows the node's own problems, which must be fixed before those of any container."""
    yield from _problem_blocks(node.get("problems", []), "on the node")


def blocks(container: Mapping[str, Any], brief: bool) -> Iterator[Block]:
    """Shows what was measured in a container, and its problems. `brief` leaves nothing out."""
    if container.get("checked"):
        yield Verbatim(f"Checked in {container['vmid']}", container["checked"])
    yield from _problem_blocks(container.get("problems", []), f"in {container['vmid']}")
