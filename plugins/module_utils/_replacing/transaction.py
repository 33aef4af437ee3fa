"""Replaces jobs: the one operation behind a redeploy, a restart, a rollback, an automatic rollback and a resume.

    stop -> verify -> switch -> smoke -> launch -> prove

The containers of a node run through the phases in parallel, because they may share a GPU.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from .._core.request import Phase, Request
from .._shipping.free_cards import give_free_cards
from .._target.container import Container
from .._target.locks import Claim, gpu_claims, job_claims, lock_all
from .._target.node import Node
from .replacement import Replacement
from .reset import Reset

_UNDO_PHASES: tuple[Phase, ...] = ("stop", "verify", "switch", "launch", "prove")


def replace_jobs(node: Node, requests: Mapping[Container, Request]) -> None:
    """Carries out each container's request. If the request asks for it, a failed start is rolled back."""
    given = {container: container.settings for container in node.containers}
    replacements = _Transaction(node, requests).run()
    undo = {
        each.container: Request(each.id, "undo", _UNDO_PHASES) for each in replacements.values() if each.must_go_back
    }
    for container in undo:
        container.settings = given[container]  # what ran before may have had other GPUs
    _Transaction(node, undo).run()
    # Pruning takes time, and must not remove the way back.
    node.each(lambda container: replacements[container].prune_releases(), replacements)


class _Transaction:
    """One pass through the phases. A container drops out at its first failure."""

    def __init__(self, node: Node, requests: Mapping[Container, Request]) -> None:
        self._node = node
        self._requests = requests
        self._containers = [container for container in node.containers if container in requests]
        self._replacements: dict[Container, Replacement] = {}
        self._locks = ExitStack()
        self._choosing_cards = ExitStack()  # held up to the launch, since only a job's unit shows which cards it has
        self._committed = False  # a job has been stopped or launched

    def run(self) -> dict[Container, Replacement]:
        """Runs the requested phases, and returns each container's replacement."""
        with ExitStack() as scope:
            for container in self._containers:
                if self._requests[container].purpose == "undo" and container.connection.is_open:
                    scope.enter_context(container.outcome.going_back())
            with self._locks, self._choosing_cards:
                self._up_to_the_launch()
            # No lock is held now: a reset must not have to wait for a job that is slow to load.
            if not self._node.check_mode:
                with self._timed("start"):
                    self._finish("prove", lambda each: each.start.prove())
                self._node.each(lambda container: self._replacements[container].record_end(), self._replacements)
        return self._replacements

    def _up_to_the_launch(self) -> None:
        self._lock(job_claims)
        self._replacements = self._node.each(lambda each: Replacement(each, self._requests[each]), self._active())
        self._give_cards()
        self._lock(gpu_claims)  # only the wanted start tells which GPUs those are
        self._each(None, Replacement.begin)
        with self._timed("reset"):
            self._stop_and_verify()
        if self._node.check_mode:
            for container in (*self._active("smoke"), *self._active("launch")):
                container.outcome.changed = True
            return
        with self._timed("switch"):
            self._finish("switch", Replacement.switch)
        with self._timed("smoke"):
            self._smoke_test()
        with self._timed("start"):
            self._each("launch", Replacement.prepare_launch)  # checks all GPUs before any job takes one
            self._commit()
            self._finish("launch", Replacement.take_over, lambda each: each.start.launch())

    def _give_cards(self) -> None:
        wanting = [each for each in self._active() if self._replacements[each].needs_cards]
        if wanting and not self._node.check_mode:
            self._choosing_cards.enter_context(lock_all(wanting, lambda _each: [Claim("cards", "choosing free GPUs")]))
        give_free_cards({each: self._replacements[each].start.deployment for each in wanting if each in self._active()})

    def _stop_and_verify(self) -> None:
        reset = Reset(self._node, {container: request.purpose for container, request in self._requests.items()})
        with ExitStack() as scopes:
            for container in self._active("stop"):
                scopes.enter_context(self._replacements[container].scope_of_the_stop())
            self._node.each(reset.plan, self._active("stop"))
            if self._node.check_mode:
                self._node.each(reset.predict, self._active("stop"))
                return
            replaced = self._active("stop")
            self._each("stop", lambda each: each.require_gpus_of_its_own(replaced), Replacement.record_intent)
            if self._active("stop"):
                self._commit()
                reset.carry_out(self._active("stop"))
        self._finish("verify")

    def _smoke_test(self) -> None:
        if self._active("smoke"):
            self._each(
                "smoke", Replacement.prepare_launch, Replacement.take_over, lambda each: each.start.launch_smoke_test()
            )
            self._locks.close()  # a reset can stop a smoke test
            self._finish("smoke", lambda each: each.start.await_smoke_test(), lambda each: each.start.await_free_gpus())
            self._lock(lambda container: job_claims(container) + gpu_claims(container), "launch")

    def _active(self, phase: Phase | None = None) -> list[Container]:
        """Lists the containers that have not dropped out, and that have this phase to do.

        Until a job has been stopped or launched, a failure blocks all containers of its group. Afterwards each
        container continues by itself, so that no job stays down because another has failed.
        """
        failed = [container for container in self._containers if container.outcome.failures]
        blocked = set() if self._committed else {self._requests[each].group for each in failed} - {None}
        return [
            container
            for container in self._containers
            if container not in failed and self._requests[container].group not in blocked
            if not phase or phase in self._replacements[container].phases
        ]

    def _commit(self) -> None:
        """Drops the blocked containers. From now on, a failure affects only its own container."""
        self._containers = self._active()
        self._committed = True

    def _each(self, phase: Phase | None, *steps: Callable[[Replacement], None]) -> None:
        """Runs steps of a phase where that phase is due. Each step ends in all containers before the next begins."""
        for step in steps:
            self._node.each(partial(self._do, step), self._active(phase))

    def _finish(self, phase: Phase, *steps: Callable[[Replacement], None]) -> None:
        """Runs the last steps of a phase, and records the phase as reached where they passed."""
        self._each(phase, *steps)
        for container in self._active(phase):
            container.outcome.facts["reached"] = phase

    def _do(self, step: Callable[[Replacement], None], container: Container) -> None:
        step(self._replacements[container])

    def _lock(self, claims_of: Callable[[Container], list[Claim]], phase: Phase | None = None) -> None:
        if not self._node.check_mode:
            self._locks.enter_context(lock_all(self._active(phase), claims_of))

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        timings = self._node.facts.setdefault("timings", {})
        timings[name] = round(timings.get(name, 0) + time.monotonic() - began, 3)
