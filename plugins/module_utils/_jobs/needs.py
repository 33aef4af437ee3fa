"""Shell code that finds what a command lacks to start: a program, an interpreter, a script, good syntax. No I/O."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from .._core.values import Command
from .._linux.script import Script, ShellFunction, in_turn
from .commands import statements
from .launch import Context

_PYTHON = re.compile(r"python[0-9.]*")
_RUNS_A_SCRIPT = re.compile(r"python[0-9.]*|torchrun|deepspeed|accelerate|bash|sh")
_READS_SHELL_CODE = ("bash", "sh", "source", ".")

# These run as the job does, in a shell of their own. Each prints what is wrong and exits.
_REFUSE = ShellFunction("""
    refuse_start() {
      printf '%s\\n' "$1"; exit 1
    }""")
_NEED_UNIX_LINES = ShellFunction(
    r"""
    need_unix_lines() {
      [ -f "$1" ] && [ -r "$1" ] && IFS= read -r first <"$1" || return 0
      case $first in *"$(printf '\r')") refuse_start "$1 has Windows line endings (CRLF); save it with LF";; esac
    }""",
    _REFUSE,
)
_NEED_PROGRAM = ShellFunction(
    """
    need_program() {
      found=$(command -v -- "$1") || refuse_start "there is no program $1 on the PATH"
      case $found in */*) ;; *) return 0;; esac
      if [ ! -f "$found" ] || [ ! -x "$found" ]; then refuse_start "$found is not executable"; fi
      [ "$(head -c 2 -- "$found" 2>/dev/null)" = "#!" ] || return 0
      need_unix_lines "$found"
      read -r first <"$found"
      # shellcheck disable=SC2086
      set -- ${first#??}
      [ -x "$1" ] || refuse_start "the interpreter $1 of $found is missing"
      case $1:$2 in */env:[!-]*) ;; *) return 0;; esac
      command -v "$2" >/dev/null || refuse_start "the interpreter $2 of $found is missing"
    }""",
    _NEED_UNIX_LINES,
)
_NEED_VENV = ShellFunction(
    """
    need_venv() {
      [ -x "$1/bin/python" ] || refuse_start "$1 has no working bin/python"
    }""",
    _REFUSE,
)
_NEED_FILE = ShellFunction(
    """
    need_file() {
      [ -r "$1" ] || refuse_start "there is no readable file $1"
    }""",
    _REFUSE,
)
_NEED_MODULE = ShellFunction(
    """
    need_module() {
      "$1" -c 'import importlib.util, sys; sys.exit(0 if importlib.util.find_spec(sys.argv[1]) else 3)' "$2"
      [ $? != 3 ] || refuse_start "$1 has no module $2"
    }""",
    _REFUSE,
)
_NEED_SYNTAX = ShellFunction(
    """
    need_syntax() {
      # shellcheck disable=SC3028
      said=$("${BASH:-/bin/sh}" -n -c "$1" 2>&1) || refuse_start "syntax error: $said"
    }""",
    _REFUSE,
)


def _needs_of_first_program(argv: Sequence[str]) -> Iterator[Script]:
    name = posixpath.basename(argv[0])
    yield _NEED_PROGRAM(argv[0])
    operands = [word for word in argv[1:] if word != "-u"]
    if _PYTHON.fullmatch(name) and operands[:1] == ["-m"] and operands[1:]:
        yield _NEED_MODULE(argv[0], operands[1].partition(".")[0])  # finding a submodule would import its package
    elif _RUNS_A_SCRIPT.fullmatch(name) and not any(
        re.fullmatch(r"-\w*[mc]|--module|--no.python", word) for word in argv
    ):
        scripts = [word for word in operands if word.endswith((".py", ".sh")) and "=" not in word]
        yield from map(_NEED_FILE, scripts[:1])


def _needs(command: Command) -> Iterator[Script]:
    if isinstance(command, str):
        yield _NEED_SYNTAX(command)
    argvs = [statement.argv if isinstance(command, str) else command for statement in statements(command)]
    # A later statement may run a program that an earlier one brings in, so only the first must exist.
    if argvs and argvs[0]:
        yield from _needs_of_first_program(argvs[0])
    for argv in takewhile(lambda argv: argv[:1] != ["cd"], filter(None, argvs)):
        if posixpath.basename(argv[0]) in _READS_SHELL_CODE:
            yield from map(_NEED_UNIX_LINES, [word for word in argv[1:] if not word.startswith("-")][:1])
        elif argv[0].endswith(".sh"):
            yield _NEED_UNIX_LINES(argv[0])


def preflight_code(context: Context, commands: Sequence[Command]) -> str:
    """Writes shell code that runs none of these commands, and fails with what they lack to start."""
    venv = [_NEED_VENV(context.venv)] if context.venv else []
    return str(in_turn([*venv, *(need for command in commands for need in _needs(command))]))
