"""A user's command as words. A list is argv, a string is shell code. No I/O."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.settings import Settings
from .._core.values import Command
from .deployment import Deployment

_TOKEN = re.compile(
    r"""\\\n
    | (?P<comment>\#[^\n]*)
    | (?P<operator>&& | \|\| | \|&? | [;\n] | &(?!>))
    | (?P<word>(?: \\. | '[^']*' | "(?:\\.|[^"\\])*" | [<>][&|] | &> | [^\s;&|'"\\] )+)""",
    re.VERBOSE | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"\w+=")
_TAKE_CODE = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh", "su", "runuser", "flock"})
_SINGLE_QUOTED = re.compile(r"'[^']*'")
_PLAIN_CODE = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")  # in quotes, with nothing that the outer shell expands
_EXPANDS = frozenset("$`*?~{<>()")
_SET_UP = frozenset(
    {"cd", ".", "source", "eval", "export", "unset", "set", "ulimit", "umask", "mkdir", "echo", "pip", "pip3"}
)


class Statement(NamedTuple):
    """The words of one simple command as they were typed, and the operator after it."""

    words: list[str]
    operator: str  # empty at the end of the code

    @property
    def argv(self) -> list[str]:
        """The program and its arguments, up to the first word that only the shell can work out."""
        if any(word.startswith("PATH=") for word in self.words):
            return []
        words = dropwhile(lambda word: word == "exec" or _ASSIGNMENT.match(word), self.words)
        return [shlex.split(word)[0] for word in takewhile(_EXPANDS.isdisjoint, words)]

    @property
    def sets_up(self) -> bool:
        """True if it only prepares for a program, as `cd` and `export` do."""
        only_assigns = all(map(_ASSIGNMENT.match, self.words))
        return only_assigns or self.words[0] in _SET_UP or self.words[:2] == ["conda", "activate"]


def statements(command: Command) -> list[Statement]:
    """Splits a command at the shell's operators."""
    if not isinstance(command, str):
        return [Statement([shlex.quote(word) for word in command], "")]
    found: list[Statement] = []
    words: list[str] = []
    for token in _TOKEN.finditer(command.rstrip()):
        if token["word"]:
            words.append(token["word"])
        elif token.lastgroup and words:
            found.append(Statement(words, token["operator"] or "\n"))
            words = []
    return [*found, Statement(words, "")] if words else found


def operators(command: Command) -> set[str]:
    """Lists the operators that stand between a command's statements."""
    return {statement.operator for statement in statements(command)[:-1]}


def ends_in_background(command: Command) -> bool:
    """True for the `nohup ... &` of a job that used to be started by hand."""
    last_first = reversed(statements(command))
    work = dropwhile(
        lambda statement: statement.operator != "&" and statement.words[0] in ("disown", "echo"), last_first
    )
    return next((statement.operator == "&" for statement in work), False)


def as_code(arguments: Command) -> str:
    """Writes arguments as shell code."""
    return arguments if isinstance(arguments, str) else shlex.join(arguments)


def _words(arguments: Command | None) -> list[str]:
    return [word for found in statements(arguments or "") for word in found.words]


def _position(arguments: Command | None, part: Command | None) -> int | None:
    whole, words = _words(arguments), _words(part)
    return next((at for at in range(len(whole)) if words and whole[at : at + len(words)] == words), None)


def holds(arguments: Command | None, part: Command | None) -> bool:
    """Whether the words of `part` stand in a row among these arguments."""
    return _position(arguments, part) is not None


def without(arguments: Command | None, part: Command | None) -> Command | None:
    """Takes the words of `part` out of these arguments."""
    at = _position(arguments, part)
    if at is None or arguments is None:
        return arguments or None
    words = _words(arguments) if isinstance(arguments, str) else arguments
    rest = [*words[:at], *words[at + len(_words(part)) :]]
    return (" ".join(rest) if isinstance(arguments, str) else rest) or None


def joined(first: Command | None, second: Command | None) -> Command | None:
    """Puts two sets of arguments one after the other. A set that the other already holds is not repeated."""
    if not first or not second:
        return first or second or None
    if holds(first, second) or holds(second, first):
        return first if holds(first, second) else second
    if isinstance(first, str) or isinstance(second, str):
        return f"{as_code(first)} {as_code(second)}"
    return [*first, *second]


def resume_args(settings: Settings, deployment: Deployment) -> Command | None:
    """Returns the recorded resume arguments. The given ones fill in where none are recorded."""
    return deployment.job.resume_args or settings.job.resume_args


def _inline_code(words: Sequence[str]) -> int | None:
    """Finds the code in `bash -c CODE`. Such a program takes the next word for its own name, not for an argument."""
    names = [posixpath.basename(word) for word in words]
    shell = next((at for at, name in enumerate(names) if name in _TAKE_CODE), len(words))
    for at in range(shell + 1, len(words) - 1):
        if re.fullmatch(r"-[a-z]*c[a-z]*|--command", words[at]):
            return at + 1
        if words[at].endswith(".sh"):  # what follows is that script's
            break
    return None


def _lost(advice: str) -> GpuOpsError:
    # A --resume that went to another program would start the training afresh, over its checkpoint.
    return GpuOpsError("bad_input", "gpu_job_extra_args or gpu_job_resume_args might not reach the job", advice)


def _argv_with(argv: list[str], arguments: Command) -> list[str]:
    code = _inline_code(argv)
    if code is not None and not argv[code + 1 :]:
        return [*argv[:code], as_code(with_arguments(argv[code], arguments))]
    if code is not None and '"$@"' not in argv[code]:
        raise _lost(f'Put "$@" where they belong in the code that follows {argv[code - 1]}.')
    try:
        return [*argv, *shlex.split(as_code(arguments))]
    except ValueError as error:
        seen = f"gpu_job_extra_args or gpu_job_resume_args cannot be split into words: {error}"
        raise GpuOpsError("bad_input", seen) from None


def with_arguments(command: Command, arguments: Command | None) -> Command:
    """Gives a command its extra or resume arguments. In shell code they go where "$@" stands, or else at the end."""
    if not arguments:
        return command
    if not isinstance(command, str):
        return _argv_with(command, arguments)
    *before, last = parts = statements(command) or [Statement([], ";")]
    takers = [part for part in parts if any('"$@"' in _SINGLE_QUOTED.sub("", word) for word in part.words)]
    for words, code in ((part.words, _inline_code(part.words)) for part in takers):
        if code is not None and ('"$@"' not in words[code] or words[code + 1 : code + 2] in ([], ['"$@"'])):
            raise _lost("""Leave out the inner shell, or write it as: bash -c 'train "$@"' bash "$@\"""")
    if takers:
        return f"set -- {as_code(arguments)}\n{command}"
    piped = bool(before) and before[-1].operator in ("|", "|&")
    if last.operator or last.sets_up or piped or not all(statement.sets_up for statement in before):
        raise _lost('Put "$@" where they belong in gpu_job_command, or give the command as a list.')
    code = _inline_code(last.words)
    if code is None:
        return f"{command.rstrip()} {as_code(arguments)}"
    inner = last.words[code]
    if last.words[code + 1 :] or not _PLAIN_CODE.fullmatch(inner):
        raise _lost("Leave out the inner shell: a gpu_job_command that is a string is shell code already.")
    return command.rstrip().removesuffix(inner) + shlex.quote(as_code(with_arguments(inner[1:-1], arguments)))
