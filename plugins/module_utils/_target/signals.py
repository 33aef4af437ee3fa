"""Signals, sent from inside the container, where they cannot reach anything outside it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._linux.process import Process
from .._linux.script import ShellFunction, in_turn
from .shell import Shell

_VALID_SECONDS = 3

# Builtins only and no subshell, so that they work in a container that is out of PIDs.
_STARTED_AT = ShellFunction("""
    started_at() {
      stat_end=
      while IFS= read -r stat_line; do stat_end=$stat_line; done <"/proc/$1/stat" || return
      # The start time is the 20th field after the title.
      # shellcheck disable=SC2086
      set -- "$2" ${stat_end##*) }
      [ "${21}" = "$1" ]
    }
""")
_SIGNAL_PROCESS = ShellFunction(
    """
    signal_process() {
      { started_at "$3" "$4" && before "$2" && kill -s "$1" "$3" && echo "$3"; } 2>/dev/null || :
    }
    """,
    _STARTED_AT,
)
_SIGNAL_GROUP = ShellFunction("""
    signal_group() {
      { before "$2" && kill -s "$1" -- "-$3"; } 2>/dev/null || :
    }
""")


def send_signal(shell: Shell, signal: str, processes: Sequence[Process], groups: Collection[int] = ()) -> list[Process]:
    """Signals processes and process groups, and returns the processes that got it.

    The shell first checks that each PID is still the same process, and that the command has not expired while the
    container was frozen.
    """
    if not processes and not groups:
        return []
    expiry = shell.expiry(_VALID_SECONDS)
    calls = [_SIGNAL_GROUP(signal, expiry, group) for group in groups if group > 1]
    calls += [_SIGNAL_PROCESS(signal, expiry, each.ct_pid, each.start) for each in processes if each.ct_pid > 1]
    reached = set(shell.run(in_turn(calls), "kill").text.split())
    return [process for process in processes if str(process.ct_pid) in reached]
