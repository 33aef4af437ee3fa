"""Chooses the cards that a container is to have."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from .._core.failure import GpuOpsError, next_step
from .._gpu.devices import card_path
from .._target.cards import card_users, describe_cards, named_minors, virtual_machines_with
from .._target.container import Container
from .._target.ctconfig import Entry
from .._target.passthrough import passed_gpus


def chosen_minors(container: Container, entries: Sequence[Entry]) -> list[int]:
    """Returns the minors of the cards in gpu_attach_cards, or else of the cards that these config lines give."""
    view = container.view
    if not view.version:
        raise GpuOpsError(
            "driver_not_loaded", "the node's NVIDIA driver is not loaded", "Run doctor.yml.", [next_step("doctor")]
        )
    passed = passed_gpus(entries, view.slots)
    named = {name: named_minors(name, view.slots) for name in container.settings.attach.cards}
    chosen = sorted({minor for minors in named.values() for minor in minors}) or passed.minors
    new_cards = [card for card in view.cards if card.minor in chosen and card.minor not in passed.minors]
    gone = [card_path(minor) for minor in passed.minors if minor not in {card.minor for card in view.cards}]
    if unknown := [name for name, minors in named.items() if not minors]:
        seen = f"gpu_attach_cards names {', '.join(unknown)}, which is not one card of the node's NVIDIA driver"
    elif taken := [card.bus for card in new_cards if virtual_machines_with(card.bus)]:
        seen = f"gpu_attach_cards includes {', '.join(taken)}, which a virtual machine takes when it starts"
    elif not named and (gone or passed.unplaced):
        seen = f"the config names {', '.join(gone + passed.unplaced)}, which the node's driver does not have"
    elif not chosen:
        seen = "the container has no card yet"
    else:
        return chosen
    advice = "Set gpu_attach_cards to indexes, UUIDs or PCI addresses from that list."
    raise GpuOpsError("bad_input", f"{seen}. The node has: {describe_cards(view.slots)}", advice)


def note_lost_cards(container: Container, minors: Collection[int]) -> None:
    """Names the cards that a container loses, since a user may expect gpu_attach_cards only to add."""
    cards = enumerate(container.view.slots.values())
    if lost := [f"card {index}" for index, card in cards if card and card.minor in minors]:
        container.outcome.note(f"This takes away {' and '.join(lost)}. To keep a card, add it to gpu_attach_cards.")


def note_shared_cards(planned: Mapping[Container, Sequence[int]]) -> None:
    """Adds a note for each card that a container gets, and that another container will then have too."""
    vmids = {container.vmid for container in planned}
    for container, minors in planned.items():
        for minor, users in card_users(container.view.slots).items():
            others = {*users} - vmids | {each.vmid for each in planned if each != container and minor in planned[each]}
            if minor in minors and others:
                container.outcome.note(
                    f"It shares {card_path(minor)} with container {', '.join(map(str, sorted(others)))}. "
                    "While both use the card, a reset needs gpu_reset_scope=container."
                )
