"""Prints a report or a line of progress as plain text, so that its tables line up and its commands can be pasted."""

from __future__ import annotations

from typing import Any

from ansible import constants
from ansible.utils.display import Display


def show(task: Any, text: str, color: str | None = None) -> None:
    """Prints nothing under no_log. Under a callback whose output may be for a program, it prints to standard error."""
    if not task.no_log:
        is_for_people = str(constants.DEFAULT_STDOUT_CALLBACK).rpartition(".")[2] in ("default", "brief")
        Display().display(text, color=color, stderr=not is_for_people)
