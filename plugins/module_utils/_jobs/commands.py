"""What can be told about a user's command without running it. A list is argv, a string is shell code. No I/O."""

from __future__ import annotations

import re
import shlex

from .._core.failure import GpuOpsError
from .._core.values import Command

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_COMMENT = re.compile(r"(?<!\S)#.*")
_BACKGROUND = r"(?<![&<>|])&(?![&>])"
_RUNS_SHELL_CODE = re.compile(r"(^|[\s/])(ba|da|z)?sh(\s|$)|\.sh(\s|$)")
_SETS_UP = re.compile(
    r"(cd|\.|source|eval|export|unset|set|ulimit|umask|mkdir|echo|conda activate|pip3?)( |$)|(\w+=\S*( +|$))+$"
)


def _bare(code: str) -> str:
    """With whatever is quoted blanked out, so that only the shell's own signs are left."""
    return _QUOTED.sub("_", code).strip()


def _simple_commands(bare: str) -> list[str]:
    return [each.strip() for each in re.split(rf"[;|\n]|&&|{_BACKGROUND}", _COMMENT.sub("", bare)) if each.strip()]


def detaches(command: Command) -> bool:
    """The `nohup ... &` of a job that used to be started by hand, or bash's `&>`, which dash reads as `& >`."""
    if not isinstance(command, str):
        return False
    code = _COMMENT.sub("", _bare(command))
    if "&>" in code:
        return True
    *before, after = re.split(_BACKGROUND, code)
    return bool(before) and all(each.split()[0] in ("disown", "echo") for each in _simple_commands(after))


def may_hide_a_crash(command: Command) -> bool:
    """A shell gives the status of its last command, which may be tee or wait."""
    if not isinstance(command, str):
        return any(map(_RUNS_SHELL_CODE.search, command))
    return bool(re.search(rf"[;|\n]|{_BACKGROUND}", _bare(command)) or _RUNS_SHELL_CODE.search(command))


def _ends_in_its_only_program(code: str) -> bool:
    bare = _bare(code)
    # Not in a pipe, a comment or a closed statement.
    open_end = not re.search(r"(\|((?!&&)[^;\n])*|(?<!\S)#.*|[;)])\Z", bare)
    *before, last = _simple_commands(bare) or [""]
    return open_end and all(map(_SETS_UP.match, before)) and not _SETS_UP.match(last)


def with_extra_args(command: Command, extra: Command | None) -> Command:
    if not extra:
        return command
    if isinstance(command, str):
        words = extra if isinstance(extra, str) else shlex.join(extra)
        if '"$@"' in command:
            return f"set -- {words}\n{command}"
        # A --resume that went to another program would start the training afresh.
        if not _ends_in_its_only_program(command):
            raise GpuOpsError(
                "bad_input",
                "gpu_job_extra_args might not reach the job at the end of this command",
                'Put "$@" where they belong in gpu_job_command, or give the command as a list.',
            )
        return f"{command.rstrip()} {words}"
    try:
        return [*command, *(shlex.split(extra) if isinstance(extra, str) else extra)]
    except ValueError as error:
        raise GpuOpsError("bad_input", f"gpu_job_extra_args cannot be split into words: {error}") from None


def leading_words(command: Command) -> list[str]:
    """The first simple command, as far as it can be known without running it."""
    if not isinstance(command, str):
        return command
    try:
        words = shlex.split(re.split(r"[;&|<>()$`*?~{\n]", command + " ")[0].rpartition(" ")[0], comments=True)
    except ValueError:
        return []
    while words and (words[0] == "exec" or re.match(r"(?!PATH=)\w+=", words[0])):
        words.pop(0)
    return [] if words and "=" in words[0] else words
