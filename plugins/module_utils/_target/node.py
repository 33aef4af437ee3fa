"""All target containers of one module call, worked on side by side."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from .._core.failure import GpuOpsError, failure_from
from .._core.mask import mask_name
from .._core.request import Request
from .._core.results.node import NodeFacts
from .._core.settings import Target, settings_from
from .._core.threads import Task, within
from .._gpu.driver import NodeView
from .container import Container
from .named_job import why_unknown
from .pve import resolve

T = TypeVar("T")


class Node:
    """The Proxmox node that a module runs on, with the containers that it was called for."""

    def __init__(self, options: Mapping[str, Any], check_mode: bool) -> None:
        targets = [
            Target(each["container"], settings_from(each["settings"]), each["request"] and Request(*each["request"]))
            for each in options["targets"]
        ]
        only = options["only"]
        if os.geteuid() != 0:
            raise GpuOpsError("not_root", f"the module runs as uid {os.geteuid()}, and pct needs root")
        patience = max(target.settings.probe_timeout for target in targets)
        found = within(patience, lambda: resolve(targets, only), GpuOpsError("timeout", "/etc/pve does not answer"))
        self.options = options
        self.check_mode = check_mode
        self.operator = mask_name(str(options.get("operator") or "someone"))[:100]
        self.view = NodeView(patience)
        self.containers = [
            Container(config, target.settings, self.view, self.operator, options["by_pct"]) for config, target in found
        ]
        self.requests = {
            each: target.request for each, (_config, target) in zip(self.containers, found) if target.request
        }
        self.facts: NodeFacts = {}
        self.on_close = ExitStack()

    @property
    def failed(self) -> bool:
        """Whether any container has a failure."""
        return any(container.outcome.failures for container in self.containers)

    def each(self, work: Callable[[Container], T], containers: Iterable[Container] | None = None) -> dict[Container, T]:
        """Does the work in all containers side by side, and returns its results once all have ended.

        An exception fails only its own container. The others must continue, since they may be between TERM and KILL.
        """

        def start(container: Container) -> Task[T]:
            return Task(lambda: work(container))

        self.view.forget()
        tasks = [(each, start(each)) for each in (self.containers if containers is None else containers)]
        results = {}
        for container, task in tasks:
            try:
                results[container] = task.result()
            except Exception as error:
                container.outcome.failures.append(failure_from(error))
        return results

    def connect(self) -> list[Container]:
        """Enters the containers, and returns those that answer."""
        self.each(Container.connect)
        named = [container for container in self.healthy() if container.settings.named]
        for container in self.without_the_job(named):
            self.containers.remove(container)
            container.close()
        return self.healthy()

    def without_the_job(self, containers: Sequence[Container]) -> list[Container]:
        """Lists those of these containers that lack their job. If all lack a job, they fail as no_job."""
        unknown = {each: found for each, found in self.each(why_unknown, containers).items() if found}
        known = {each.settings.job.name for each in containers if each not in unknown}
        for container, found in unknown.items():
            if container.settings.job.name not in known:
                container.outcome.failures.append(found)
        return [container for container in unknown if container.settings.job.name in known]

    def healthy(self) -> list[Container]:
        """Lists the containers without a failure."""
        return [container for container in self.containers if not container.outcome.failures]

    def close(self) -> None:
        """Closes the containers' shells, and removes the call's temporary files from the node."""
        self.each(Container.close)
        self.on_close.close()
