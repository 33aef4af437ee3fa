"""Lets the call that has staged a deployment go on to the reset, which saves a module call and a start of pct."""

from __future__ import annotations

import copy
import dataclasses
import select
import sys
import time

from .._core.outcome import Outcome
from .._core.wire import summarise
from .._target.container import Container
from .._target.node import Node
from .._target.reader import Reader
from .reset import reset

# After longer than this, the controller may be gone without the node knowing, and the saving is small.
_MOST_STAGING_SECONDS = 10


def _controller_listens() -> bool:
    """Whether anyone still reads this module's output. After Ctrl-C or a dropped connection nobody does."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return not poller.poll(0)


def _for_reset(container: Container) -> Container:
    """The same container, shell and lock, with the run's token and an outcome of its own."""
    settings = dataclasses.replace(container.settings, token=container.settings.deploy.stop_token)
    twin = copy.copy(container)
    twin.outcome = Outcome(container.vmid, container.config.name)
    twin.reader = Reader(container.config, settings, container.view, container.connection, twin.outcome)
    return twin


def stop_if_allowed(node: Node, staging_seconds: float) -> None:
    """Resets the containers that need a restart, if the run has allowed that. Otherwise a later step does."""
    due = [container for container in node.containers if container.outcome.facts.get("needs_restart")]
    allowed = all(container.settings.deploy.stop_token for container in due)
    if not due or not allowed or staging_seconds > _MOST_STAGING_SECONDS or not _controller_listens():
        return
    began, stopping = time.monotonic(), copy.copy(node)
    stopping.containers = [_for_reset(container) for container in due]
    reset(stopping, stopping.containers)
    result = summarise([container.outcome.as_result() for container in stopping.containers], [])
    node.facts["reset"] = {**result, "seconds": round(time.monotonic() - began, 3)}
