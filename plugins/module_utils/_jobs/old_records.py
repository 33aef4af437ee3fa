"""Reads what release 1.0.0 recorded of a run. It kept only the last run's status, in a file of its own."""

from __future__ import annotations

from .._linux.script import ShellFunction
from .._target.container import Container
from .events import Event, parse_events, parse_exit
from .store import JobStore

_PRINT_OLD_EXIT = ShellFunction("""
    print_old_exit() {
      [ ! -s "$1" ] || echo "$(stat -c %Y "$1") ended $(cat "$1")"
    }""")


def old_events(container: Container, store: JobStore) -> list[Event]:
    """Makes events of that status. It cannot tell a stop from a TERM by someone else."""
    events = parse_events(container.shell.read(_PRINT_OLD_EXIT(f"{store.folder}/job.exit"), "reading the status"))
    if events and parse_exit(events[0].details).signal == "TERM":
        events.insert(0, Event(events[0].at, "stopping", "unknown"))
    return events
