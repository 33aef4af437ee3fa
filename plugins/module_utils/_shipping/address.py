"""The address at which the other ranks of a job reach a container."""

from __future__ import annotations

from typing import NamedTuple

from .._linux.network import live_address
from .._target.container import Container
from .._target.ctconfig import static_addresses


class Address(NamedTuple):
    """An address, and in words why it was chosen."""

    host: str
    origin: str


def rank_address(container: Container) -> Address | None:
    """Picks gpu_job_address, else the first static address in the config, else the one that the container has now."""
    if container.settings.job.address:
        return Address(container.settings.job.address, "gpu_job_address")
    networks = static_addresses(container.config.entries)
    without = [key for key, address in networks.items() if not address]
    for key, address in networks.items():
        if address:
            passed_over = f", since the config gives none for {' and '.join(without)}" if without else ""
            return Address(address, f"the static address of {key}{passed_over}")
    processes = container.reader.scan()
    live = live_address(processes[0].pid) if processes else None
    return Address(live, "its address now, since its config has no static one") if live else None
