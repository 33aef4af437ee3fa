"""A user's command as words. A list is argv, a string is shell code. No I/O."""

from __future__ import annotations

import re
import shlex
from itertools import dropwhile, takewhile
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.request import Purpose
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


def _holds(arguments: Command, part: Command) -> bool:
    whole, words = ([word for found in statements(each) for word in found.words] for each in (arguments, part))
    return any(whole[at : at + len(words)] == words for at in range(len(whole)))


def joined(first: Command | None, second: Command | None) -> Command | None:
    """Puts two sets of arguments one after the other. A set that the other already holds is not repeated."""
    if not first or not second:
        return first or second or None
    if _holds(first, second) or _holds(second, first):
        return first if _holds(first, second) else second
    if isinstance(first, str) or isinstance(second, str):
        return f"{as_code(first)} {as_code(second)}"
    return [*first, *second]


def resume_args(settings: Settings, deployment: Deployment) -> Command | None:
    """Returns the recorded resume arguments. The given ones fill in where none are recorded."""
    return deployment.job.resume_args or settings.job.resume_args


def start_arguments(settings: Settings, deployment: Deployment, purpose: Purpose) -> Command | None:
    """Returns all that a start which a person asks for appends to the command. Only a restart resumes by itself."""
    resumes = purpose == "restart" and settings.job.resume_args != []
    return joined(resume_args(settings, deployment) if resumes else None, settings.job.extra_args)


def with_arguments(command: Command, arguments: Command | None) -> Command:
    """Gives a command its extra or resume arguments. In shell code they go where "$@" stands, or else at the end."""
    if not arguments:
        return command
    if not isinstance(command, str):
        try:
            return [*command, *shlex.split(as_code(arguments))]
        except ValueError as error:
            seen = f"gpu_job_extra_args or gpu_job_resume_args cannot be split into words: {error}"
            raise GpuOpsError("bad_input", seen) from None
    if '"$@"' in command:
        return f"set -- {as_code(arguments)}\n{command}"
    # A --resume that went to another program would start the training afresh, over its checkpoint.
    *before, last = statements(command) or [Statement([], ";")]
    piped = bool(before) and before[-1].operator in ("|", "|&")
    if last.operator or last.sets_up or piped or not all(statement.sets_up for statement in before):
        raise GpuOpsError(
            "bad_input",
            "gpu_job_extra_args or gpu_job_resume_args might not reach the job at the end of this command",
            'Put "$@" where they belong in gpu_job_command, or give the command as a list.',
        )
    return f"{command.rstrip()} {as_code(arguments)}"
