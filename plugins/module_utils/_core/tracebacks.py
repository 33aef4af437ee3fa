"""Finds, among the lines of a log, the Python traceback that says why a job crashed. No I/O."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

HEADER = "Traceback (most recent call last)"
# Python reports a script that it cannot compile without a header.
_COMPILE_ERRORS = ("SyntaxError: ", "IndentationError: ", "TabError: ")
# NCCL's watchdog and an uncaught C++ exception abort a process, which then leaves no Python traceback.
_ABORTS = ("Watchdog caught collective operation timeout", "what():  ")
# A shell reports that such a signal has killed its program, and then continues the script.
_FAULTS = ("Segmentation fault", "Bus error", "Illegal instruction", "Aborted")
_SHELLS_REPORT = re.compile(rf"(^|: line [0-9]+: +[0-9]+ )({'|'.join(_FAULTS)})( [ (]|$)")
SIGNS = (HEADER, *_COMPILE_ERRORS, *_ABORTS, *_FAULTS)

_MOST_LINES = 60
_LOOK_AHEAD = 200  # lines in which other ranks may print before a traceback goes on
# A job that printed so many lines after a traceback did not die of it. Fewer tell if the error was caught.
_LINES_OF_SURVIVAL = 300
_LINES_OF_SURVIVAL_IF_CAUGHT = 10
_REPEATS_OF_WORK = 10
_MOST_MESSAGE_LINES = 20
_FRAME = re.compile(r'(?P<tag>.*?)  File ".+?", line [0-9]+')
_ERROR = re.compile(r"(?:(?:[\w<>]+\.)+\w+|_?[A-Z]\w*[a-z]\w*)(?:\(\w+\))?(?:: .*|:|)")
_CLOCK = re.compile(r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause", f"Original {HEADER}")
_NOT_FATAL = re.compile(r"Exception ignored |--- Logging error ---")
_LAUNCHER_ERROR = re.compile(r"[\w.]*\b(ChildFailedError|SignalException|Process(Raised|Exited)Exception)\b")
_LAUNCHER_FRAME = re.compile(r"/(accelerate/commands|deepspeed/launcher|torch/distributed/launcher|horovod/runner)/")
_IN_A_FUNCTION = re.compile(r", in (?!<module>|_run_module_as_main|_bootstrap)")
_NATIVE_FRAME = re.compile(r"frame #[0-9]+: ")
_GROUP = f"+ Exception Group {HEADER}"
_GROUP_MARGIN = re.compile(r" +[|+]")
_LOST_PEER = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|DistNetworkError|[Bb]roken ?[Pp]ipe")
_RANK_TAG = re.compile(r"\[rank([0-9]+)\]")
_ROOT_RANK = re.compile(r"^ *rank +: ([0-9]+)", re.MULTILINE)
_ROOT_SIGNAL = re.compile(r"traceback : (Signal [0-9]+ .*)")


class _Traceback(NamedTuple):
    start: int  # the index of its first line in the log
    end: int  # and of its last
    lines: list[str]

    @property
    def is_abort(self) -> bool:
        """Whether it is only the line with which native code has ended the process."""
        return len(self.lines) == 1 and any(sign in self.lines[0] for sign in _ABORTS)

    @property
    def outermost_frame(self) -> str:
        """The first frame of the error that came last."""
        last_header = max((at for at, line in enumerate(self.lines) if HEADER in line), default=0)
        return next(filter(_FRAME.match, self.lines[0 if _GROUP in self.lines[0] else last_header :]), "")

    @property
    def from_launcher(self) -> bool:
        """Whether it only says that a child of the launcher failed."""
        return bool(_LAUNCHER_ERROR.match(error_of(self.lines)) or any(map(_LAUNCHER_FRAME.search, self.lines)))

    @property
    def caught(self) -> bool:
        """Whether it ends inside a function, which must have caught it, and not where a program or thread began."""
        return bool(_IN_A_FUNCTION.search(self.outermost_frame))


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


def _rest_of_message(lines: Sequence[str], error_at: int, tag: str) -> Sequence[str]:
    """Returns the further lines of an error's message.

    Nothing marks their end. They are the indented lines, and sentences if nothing else follows from that writer.
    """
    following: list[str] = []
    for line in lines[error_at + 1 : error_at + 2 + _MOST_MESSAGE_LINES]:
        if _without_clock(line[: len(tag)]) != tag or HEADER in line or _FRAME.match(line):
            break
        following.append(line)
    texts = [line[len(tag) :] for line in following]
    is_last = len(following) <= _MOST_MESSAGE_LINES and (bool(tag) or error_at + 1 + len(following) == len(lines))
    for count, text in enumerate(texts):
        if text.strip() and not (text.startswith(("\t", " ")) or (is_last and " " in text and text[0] not in "=-[")):
            del following[count:]
            break
    while following and not following[-1][len(tag) :].strip():
        following.pop()
    return following


def _read_group(lines: Sequence[str], start: int) -> _Traceback:
    """Collects an ExceptionGroup, which Python draws with a margin."""
    tag, end = _without_clock(lines[start].partition(f"  {_GROUP}")[0]), start
    found = [lines[start]]
    for at, text in _same_writer(lines, start, tag):
        if not _GROUP_MARGIN.match(text):
            break
        found, end = [*found, lines[at]], at
    return _Traceback(start, end, found)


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
                rest = () if shared else _rest_of_message(lines, at, tag)
                return _Traceback(start, at + len(rest), [*found, *rest])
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
        found: _Traceback | None
        if HEADER in line:
            found = _read_group(lines, at) if _GROUP in line else _read(lines, at)
        elif any(sign in line for sign in _ABORTS) or _SHELLS_REPORT.search(line):
            found = _Traceback(at, at, [line])
        else:
            found = _compile_error(lines, at) if any(sign in line for sign in _COMPILE_ERRORS) else None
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


def _only_lost_its_peer(traceback: _Traceback, summary: Sequence[str]) -> bool:
    """Whether the launcher saw a signal end another rank first, of which this error is only the effect."""
    text = "\n".join(summary)
    if (traceback.is_abort and "(SIGABRT)" in text) or not _ROOT_SIGNAL.search(text) or "(SIGTERM)" in text:
        return False
    own, root = _RANK_TAG.match(traceback.lines[0]), _ROOT_RANK.search(text)
    return bool(_LOST_PEER.search(error_of(traceback.lines)) or (own and root and own[1] != root[1]))


def first_traceback(lines: Sequence[str]) -> list[str]:
    """Returns the first real traceback of the last crash in these lines, or else what the launcher said of it."""
    found = list(_tracebacks(lines))
    if not found:
        return []
    first = len(found) - 1
    while first and not _survived(lines, found[first - 1], found[first]):
        first -= 1
    launcher = next((traceback for traceback in found[first:] if traceback.from_launcher), None)
    summary = _launchers_summary(lines, launcher) if launcher else []
    real = (each for each in found[first:] if not each.from_launcher and not _only_lost_its_peer(each, summary))
    shown = next((traceback.lines for traceback in real), summary)
    return shown if len(shown) <= _MOST_LINES else [shown[0], "  ...", *shown[2 - _MOST_LINES :]]


def _counting_lines(lines: Sequence[str]) -> Counter[str]:
    """Counts the lines that report a number, such as a step, by their words."""
    reports = (line for line in lines if re.search(r"[0-9]", line) and not line.startswith("  "))
    words = (" ".join(re.findall(r"[A-Za-z]{2,}", line)) for line in reports if not _NATIVE_FRAME.search(line))
    return Counter(filter(None, words))


def _shows_work(counted: Counter[str]) -> bool:
    """Whether many of the counting lines are of the same kind."""
    return any(count >= _REPEATS_OF_WORK for count in counted.values())


def cause_of_crash(lines: Sequence[str]) -> list[str]:
    """Returns the first traceback, unless the last error was caught and the job then went on working."""
    found = list(_tracebacks(lines))
    was_outlived = found and found[-1].caught and _shows_work(_counting_lines(lines[found[-1].end + 1 :]))
    return [] if was_outlived else first_traceback(lines)


def _error_at(traceback: Sequence[str]) -> tuple[int, int]:
    """Finds the line at which a traceback's last error begins, and the width of the tag before each line."""
    frames = [(at, frame) for at, line in enumerate(traceback) if (frame := _FRAME.match(line))]
    if not frames:
        return len(traceback) - 1, 0
    width = len(frames[0][1]["tag"])
    after_frames = range(frames[-1][0] + 1, len(traceback))
    return next((at for at in after_frames if traceback[at][width:][:1].strip()), len(traceback) - 1), width


def error_of(traceback: Sequence[str]) -> str:
    """Returns the whole error that ends a traceback on one line, without the tag of its rank."""
    if not traceback:
        return ""
    text = "\n".join(traceback)
    if (signal := _ROOT_SIGNAL.search(text)) and (rank := _ROOT_RANK.search(text)):
        return f"rank {rank[1]}: {signal[1].strip()}"
    if _GROUP in traceback[0]:
        return "; ".join(filter(_ERROR.fullmatch, (line.partition("| ")[2] for line in traceback)))
    if len(traceback) == 1 and _ABORTS[0] in text:
        return text[text.index(_ABORTS[0]) :]
    at, width = _error_at(traceback)
    return " ".join(word for line in traceback[at:] for word in line[width:].split())
