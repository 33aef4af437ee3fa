"""Finds, among the lines of a log, the Python traceback that says why a job crashed. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

HEADER = "Traceback (most recent call last)"
# Python reports a script that it cannot compile without a header.
SIGNS = (HEADER, "SyntaxError: ", "IndentationError: ", "TabError: ")

_MOST_LINES = 60
_LOOK_AHEAD = 200  # lines in which other ranks may print before a traceback goes on
# A job that printed so many lines after a traceback did not die of it. Fewer tell if the error was caught.
_LINES_OF_SURVIVAL = 300
_LINES_OF_SURVIVAL_IF_CAUGHT = 10
_FRAME = re.compile(r'(?P<tag>.*?)  File ".+?", line [0-9]+')
_ERROR = re.compile(r"(?:(?:[\w<>]+\.)+\w+|_?[A-Z]\w*[a-z]\w*)(?:\(\w+\))?(?:: .*|:|)")
_CLOCK = re.compile(r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause", f"Original {HEADER}")
_NOT_FATAL = re.compile(r"Exception ignored |--- Logging error ---")
_LAUNCHER_ERROR = re.compile(r"\b(ChildFailedError|SignalException|Process(Raised|Exited)Exception)\b")
_LAUNCHER_FRAME = re.compile(r"/(accelerate/commands|deepspeed/launcher|torch/distributed/launcher|horovod/runner)/")
_IN_A_FUNCTION = re.compile(r", in (?!<module>|_run_module_as_main|_bootstrap)")
_NATIVE_FRAME = re.compile(r"frame #[0-9]+: ")


class _Traceback(NamedTuple):
    start: int  # the index of its first line in the log
    end: int  # and of its last
    lines: list[str]

    @property
    def from_launcher(self) -> bool:
        """Whether it only says that a child of the launcher failed."""
        return bool(_LAUNCHER_ERROR.search(self.lines[-1]) or any(map(_LAUNCHER_FRAME.search, self.lines)))

    @property
    def caught(self) -> bool:
        """Whether it ends inside a function, which must have caught it, and not where a program or thread began."""
        last_header = max((at for at, line in enumerate(self.lines) if HEADER in line), default=0)
        outermost = next(filter(_FRAME.match, self.lines[last_header:]), "")
        return bool(_IN_A_FUNCTION.search(outermost))


def _without_clock(text: str) -> str:
    """Blanks times of day, which a logger's tag holds and which change from line to line."""
    return _CLOCK.sub(lambda time: "0" * len(time[0]), text)


def _tag_of(lines: Sequence[str], start: int) -> str:
    """Finds what a launcher puts before each line of this traceback, such as "[rank0]: ".

    The frames tell, since the header may also follow what a progress bar left on its line.
    """
    before_header = _without_clock(lines[start].partition(HEADER)[0])
    frames = filter(None, map(_FRAME.match, lines[start + 1 : start + _LOOK_AHEAD]))
    tags = (_without_clock(frame["tag"]) for frame in frames)
    return max((tag for tag in tags if before_header.endswith(tag)), key=len, default="")


def _same_writer(lines: Sequence[str], after: int, tag: str) -> Iterator[tuple[int, str]]:
    """Yields the index and the untagged text of the following lines that have this tag and are not blank."""
    for at in range(after + 1, len(lines)):
        if _without_clock(lines[at][: len(tag)]) == tag and lines[at][len(tag) :].strip():
            yield at, lines[at][len(tag) :].rstrip()


def _goes_on(lines: Sequence[str], error_at: int, tag: str, shared: bool) -> bool:
    """Whether the error leads to another: a chained one, or one that Ray or a data loader brings from a worker."""
    following = next(_same_writer(lines[error_at : error_at + _LOOK_AHEAD], 0, tag), (0, ""))[1]
    return following.startswith(_CHAINED) or (not shared and following.startswith(" ") and _is_frame(following))


def _is_frame(text: str) -> bool:
    return bool(_FRAME.match(text) or not text.strip(" ^~"))


def _read(lines: Sequence[str], start: int) -> _Traceback:
    """Collects the traceback whose header is in that line, without what others printed in between."""
    tag = _tag_of(lines, start)
    found, end = [lines[start][lines[start].index(HEADER) - len(tag) :]], start
    shared = False  # ranks without tags print their tracebacks into each other
    chained = False
    for at, text in _same_writer(lines, start, tag):
        if at - end > _LOOK_AHEAD:
            break
        if HEADER in text and not chained and not text.startswith(_CHAINED):
            shared = True
        elif text.startswith((" ", HEADER, *_CHAINED)):
            chained = text.startswith(_CHAINED[:2])
            found, end = found + [lines[at]] * (not shared or lines[at] not in found), at
        elif _ERROR.fullmatch(text):
            found, end = [*found, lines[at]], at
            if not _goes_on(lines, at, tag, shared):
                break
    return _Traceback(start, end, found)


def _compile_error(lines: Sequence[str], end: int) -> _Traceback | None:
    """Collects the place, the source line and the caret that stand above a syntax error."""
    start = next((at for at in range(end - 1, max(end - 5, -1), -1) if _FRAME.match(lines[at])), None)
    return None if start is None else _Traceback(start, end, list(lines[start : end + 1]))


def _tracebacks(lines: Sequence[str]) -> Iterator[_Traceback]:
    """Yields those that may have ended a process, in the order in which they began."""
    taken = -1
    for at, line in enumerate(lines):
        if at <= taken or not any(sign in line for sign in SIGNS):
            continue
        found = _read(lines, at) if HEADER in line else _compile_error(lines, at)
        if found:
            taken = found.end
            if not (at and _NOT_FATAL.search(lines[at - 1])):
                yield found


def _survived(lines: Sequence[str], earlier: _Traceback, later: _Traceback) -> bool:
    """Says whether the job went on working between two tracebacks."""
    between = lines[earlier.end + 1 : later.start]
    work = [line for line in between if line.strip() and not line.startswith("  ") and not _NATIVE_FRAME.search(line)]
    return len(work) >= (_LINES_OF_SURVIVAL_IF_CAUGHT if earlier.caught else _LINES_OF_SURVIVAL)


def _launchers_summary(lines: Sequence[str], traceback: _Traceback) -> list[str]:
    """Returns what a launcher knows of a rank that left no traceback, such as the signal that killed it."""
    after = lines[traceback.end : traceback.end + 5 * _LOOK_AHEAD]
    start = next((at for at, line in enumerate(after) if line.startswith("Root Cause")), None)
    if start is None:
        return traceback.lines
    end = next((at for at in range(start, len(after)) if after[at].startswith("=====")), len(after))
    return [line for line in after[start:end] if not re.search(r"error_file: <N/A>|To enable traceback", line)]


def first_traceback(lines: Sequence[str]) -> list[str]:
    """Returns the first real traceback of the last crash in these lines, or else what the launcher said of it."""
    found = list(_tracebacks(lines))
    if not found:
        return []
    first = len(found) - 1
    while first and not _survived(lines, found[first - 1], found[first]):
        first -= 1
    real = next((traceback for traceback in found[first:] if not traceback.from_launcher), None)
    shown = real.lines if real else _launchers_summary(lines, found[first])
    return shown if len(shown) <= _MOST_LINES else [shown[0], "  ...", *shown[2 - _MOST_LINES :]]


def error_of(traceback: Sequence[str]) -> str:
    """Returns the error that ends a traceback, without the tag of its rank."""
    if not traceback:
        return ""
    frame = next(filter(None, map(_FRAME.match, traceback)), None)
    return " ".join(traceback[-1][len(frame["tag"]) if frame else 0 :].split())
