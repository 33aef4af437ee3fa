"""The collection's own places on the node."""

from __future__ import annotations

RUN_FOLDER = "/run/gpuops"  # in memory, and only root can enter it
