"""Finds the jobs that would save under a plain stop, and perhaps not under a reset. Only their user knows. No I/O."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator

from .._core.failure import Failure, failure, next_step
from .._linux.kinds import Kind, is_shell, kind_of, name_of, operands_of, runs_inline_code
from .._linux.process import Process, describe
from .._linux.tree import Tree
from .job import Job

_PASS_SIGNALS_ON = ("strace", "ltrace", "py-spy")
_SIGNALS = {"1": "HUP", "2": "INT", "3": "QUIT", "10": "USR1", "12": "USR2"}
_TRAP = re.compile(r"""\btrap\s+(?:--\s+)?('[^']*'|"(?:[^"\\]|\\.)*"|[\w-]+)((?:[ \t]+\w+)+)""")
_KILL = re.compile(r"\b(?:p?kill|killall)\s+(?:-[sn]\s+|--signal[= ]|-)(?:SIG)?(\w+)", re.IGNORECASE)
_WITHOUT_A_SAVE = next_step("reset", gpu_reset_grace="0")
_OR_KILL = "To stop the job without a save, set gpu_reset_grace=0. Nothing was stopped."


def doubts_about(job: Job, everyone: Tree, text_of: Callable[[Process], str]) -> Iterator[Failure]:
    """Yields a refusal for each worker whose save is in doubt. `text_of` reads a shell's script."""
    for worker in job.workers:
        tracer = everyone.find(worker.tracer)
        if worker.tracer and job.listens(worker) and not (tracer and name_of(tracer) in _PASS_SIGNALS_ON):
            seen = f"{describe(worker)} runs under a debugger, which may keep the signal from it"
            yield failure("save_in_doubt", seen, f"Detach the debugger, then run again. {_OR_KILL}", [_WITHOUT_A_SAVE])
        above = list(job.tree.ancestors(worker))
        is_settled = job.named() or job.signal_for(worker) != "TERM" or job.victims[worker.pid].stopped_by_unit
        if is_settled or any(job.is_program(parent) and job.listens(parent) for parent in above):
            continue
        # make and xargs have handlers too, but only to clean up.
        for script in above:
            if script.handles("TERM") and (is_shell(script) or kind_of(script) is Kind.OTHER):
                yield from _relays(script, worker, text_of(script) if is_shell(script) else "")


def _relays(script: Process, worker: Process, text: str) -> Iterator[Failure]:
    """Yields a refusal if the script's handler, which a reset does not run, may be what makes the worker save."""
    trap = trap_for_term(text)
    if trap is None:
        # Bash catches every deadly signal, even this one, as soon as it has an EXIT trap.
        only_cleans_up = bool(text) and script.handles("VTALRM")
        signals = [] if only_cleans_up or worker.handles("TERM") else ["USR1", "USR2", "HUP"]
    else:
        signals = [_SIGNALS.get(word, word.upper()) for word in _KILL.findall(trap)]
    signal = next((name for name in signals if name in _SIGNALS.values() and worker.handles(name)), None)
    plainly_kills = re.search(r"kill(all)?\b(?!\s+(-s\s+|-)\"?\$)", trap or "")
    asks_otherwise = trap and re.search(r"\bwait\b", trap) and not plainly_kills and not worker.handles("TERM")
    if signal:
        seen = f"{describe(worker)} may save only on {signal}, which the script {describe(script)} may send it on TERM"
        name, value = "gpu_reset_signal", signal
    elif asks_otherwise:
        seen = f"{describe(worker)} has no handler for TERM, and may save only through the trap of {describe(script)}"
        is_file = operands_of(script) and not runs_inline_code(script)
        name, value = "gpu_reset_signal_to", re.escape(operands_of(script)[0]) if is_file else r"\btrap\b"
    else:
        return
    advice = f"A reset does not run a script's trap. To let the job save, set {name}={shlex.quote(value)}. {_OR_KILL}"
    yield failure("save_in_doubt", seen, advice, [next_step("reset", **{name: value}), _WITHOUT_A_SAVE])


def trap_for_term(script: str) -> str | None:
    """Finds the code that a shell script runs on TERM, with the functions that this code names."""
    code = re.sub(r"(?m)(^|\s)#.*", "", script)
    traps = [body for body, signals in _TRAP.findall(code) if re.search(r"(?i)\b((SIG)?TERM|15)\b", signals)]
    if not traps:
        return None
    functions = re.findall(r"(?s)(?:\bfunction\s+(\w{1,99})|\b(\w{1,99})\s*\(\))[\s()]*\{(.{0,5000}?[;\n])\s*\}", code)
    named = set(re.findall(r"\w+", " ".join(traps)))
    return "\n".join([*traps, *(body for one, other, body in functions if (one or other) in named)])
