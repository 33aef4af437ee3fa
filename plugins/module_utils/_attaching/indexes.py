"""Refuses a change of cards after which an index in the container would silently mean another card."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._core.failure import GpuOpsError
from .._core.settings import Settings
from .._gpu.smi import Card, is_named
from .._jobs.store import all_stores
from .._linux.units import job_unit
from .._target.container import Container
from .._target.systemd import enabled_jobs


class Renumbering:
    """A container's cards before and after a change. Their indexes there follow the order of the PCI bus."""

    def __init__(self, container: Container, before: Iterable[int], after: Iterable[int]) -> None:
        self._container = container
        self._before, self._after = (
            [card for card in container.view.cards if card.minor in minors] for minors in (set(before), set(after))
        )
        # The index of a card that is taken away, and that no other card takes over, fails loudly by itself.
        self._moved = [
            card
            for index, card in enumerate(self._before)
            if self._after[index : index + 1] != [card] and (card in self._after or index < len(self._after))
        ]

    def _cards(self, names: Iterable[str]) -> list[Card]:
        return [card for name in names for at, card in enumerate(self._before) if is_named(name, card.uuid, at)]

    def _moves(self, names: Iterable[str]) -> bool:
        return any(card in self._moved for card in self._cards(names))

    def _uuids(self, names: Iterable[str]) -> str:
        return ",".join(card.uuid or card.bus for card in self._cards(names))

    def require_same_meaning(self, settings: Settings) -> None:
        """Fails if the inventory's gpu_devices, for the container or for one of its jobs, would mean other cards."""
        if self._moved and settings.spared:
            seen = "its cards would get other indexes, which concerns the other declared jobs too"
            raise GpuOpsError("bad_input", seen, "Unset gpu_job_name.")
        for whose, own in (("", settings), *((f" of job {name}", each) for name, each in settings.of_jobs.items())):
            if self._moves(_indexes(own.devices)):
                new = ", ".join(f"{index} is {card.uuid or card.bus}" for index, card in enumerate(self._after))
                seen = f"gpu_devices{whose} is {','.join(own.devices)}, which would then mean other cards: {new}"
                advice = (
                    f"Name the cards by UUID, then run again. Today it means gpu_devices: {self._uuids(own.devices)}"
                )
                raise GpuOpsError("bad_input", seen, advice)

    def require_known_jobs(self) -> None:
        """Fails if a card of a stopped container gets a new index, since its jobs' records cannot be read."""
        if any(card in self._after for card in self._moved):
            seen = "its cards would get other indexes, and while it is stopped its jobs cannot be checked for that"
            raise GpuOpsError("container_stopped", seen, "Start it with the cards that it has, then run again.")

    def jobs_to_stop(self) -> list[str]:
        """Lists the running or enabled jobs whose launch scripts have such an index. Fails if a record has one."""
        if not self._moved:
            return []
        container, found = self._container, []
        live = {*enabled_jobs(container.shell), *(process.unit for process in container.reader.scan())}
        for store in all_stores(container):
            run, current = store.run(), store.history().current
            recorded = run.own_gpus if run else current.job.devices if current else []
            if self._moves(_indexes(recorded)):
                uuids = self._uuids(recorded)
                seen = (
                    f"job {store.name} is recorded with gpu_devices {','.join(recorded)}, which would mean other cards"
                )
                advice = f"Start it once with gpu_devices={uuids}, or delete it with remove.yml. Then run again."
                raise GpuOpsError("bad_input", seen, advice)
            if run and self._moves(run.own_gpus) and job_unit(store.name) in live:
                found.append(store.name)
        return found


def _indexes(names: Sequence[str]) -> list[str]:
    return [name for name in names if name.isdecimal()]
