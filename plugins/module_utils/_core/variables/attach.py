"""The gpu_attach_* variables."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .. import values
from .declaration import FLAG, Type, declare, one_of

_CARD = re.compile(r"all|0|[1-9][0-9]{0,2}|gpu-[0-9a-f-]{8,}|([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(\.[0-7])?")


def _cards(value: object) -> tuple[str, ...]:
    cards = values.texts(value)
    if not all(_CARD.fullmatch(card.lower()) for card in cards):
        raise ValueError("expected all, or the node's indexes, UUIDs or PCI addresses, such as 1 or '0000:18:00.0'")
    return cards


@dataclass(frozen=True, repr=False, eq=False)
class AttachSettings:
    """Which cards a container is to have."""

    cards: tuple[str, ...] = declare(
        "gpu_attach_cards",
        Type(_cards, "list", "str"),
        "The container's cards: the node's indexes, UUIDs or PCI addresses, or `all`. Unset, it keeps those it has.",
        default=(),
        option="attach_cards",
        added="1.2.0",
    )
    restart: bool = declare(
        "gpu_attach_restart",
        FLAG,
        "If the change needs a restart, reset the container and restart it. A stopped container is started.",
        default=False,
        option="attach_restart",
        added="1.2.0",
    )
    state: str = declare(
        "gpu_attach_state",
        one_of("present", "absent"),
        "`absent` takes back what `attach.yml` added.",
        default="present",
        option="attach_state",
        added="1.2.0",
    )
