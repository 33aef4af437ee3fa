"""Signals, sent from inside the container, where they cannot reach anything outside it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._linux.process import Process
from .shell import Shell

_VALID_SECONDS = 3
# Builtins only, so that it works in a container that is out of PIDs. The start time is the 20th field after the title.
_FUNCTIONS = """same() {
  last=; while IFS= read -r line; do last=$line; done <"/proc/$1/stat" || return
  set -- "$2" ${last##*) }; [ "${21}" = "$1" ]
}
send() { same "$1" "$2" && before $expiry && kill -s $signal "$1" && echo "$1"; }
"""


def send_signal(shell: Shell, signal: str, processes: Sequence[Process], groups: Collection[int] = ()) -> list[Process]:
    """Returns those that got it. Each is checked to be the same process, and the order to be fresh, just before."""
    if not processes and not groups:
        return []
    lines = [f"signal={signal} expiry={shell.expiry(_VALID_SECONDS)}"]
    lines += [f"before $expiry && kill -s $signal -- -{group}" for group in groups if group > 1]
    lines += [f"send {process.ct_pid} {process.start}" for process in processes if process.ct_pid > 1]
    script = "\n".join(lines)
    reached = set(shell.run(f"{_FUNCTIONS}{{ {script}\n}} 2>/dev/null; :", "kill").text.split())
    return [process for process in processes if str(process.ct_pid) in reached]
