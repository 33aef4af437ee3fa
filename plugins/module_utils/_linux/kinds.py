"""What a process is to a job. Judged by executable where possible, since a process can give itself any title."""

from __future__ import annotations

import enum
import os
import re

from .process import Process


class Kind(enum.Enum):
    """The part that a process can play in a job, or around one."""

    INIT = "init"
    LOGIN = "a login service"
    PROMPT = "an interactive shell"
    DRIVER = "a driver daemon"
    SUPERVISOR = "a supervisor"
    NOTEBOOK = "a Jupyter server"
    CONSOLE = "a notebook kernel or Python prompt"
    SCRIPT = "a script"  # goes on to its next command when its child ends
    WRAPPER = "a wrapper"  # ends with its child
    FILTER = "a small tool"
    LAUNCHER = "a launcher"
    OTHER = "a program"


NEVER_STOPPED = frozenset({Kind.INIT, Kind.LOGIN, Kind.PROMPT, Kind.DRIVER})
NEVER_PART_OF_A_JOB = NEVER_STOPPED | {Kind.SUPERVISOR, Kind.NOTEBOOK}  # jobs only run under these
PLUMBING = frozenset({Kind.SCRIPT, Kind.WRAPPER, Kind.FILTER})
LAUNCHING = frozenset({Kind.SCRIPT, Kind.WRAPPER, Kind.LAUNCHER})  # one of these above a job is part of it

_PYTHON = re.compile(r"(platform-)?(python|pypy|graalpy)[0-9.]*[a-z]{0,2}(-c)?")
_SHELL = re.compile(r"(a|ba|c|da|fi|k|mk|tc|z|)sh(-?[0-9.]+|-static)?")
_BY_NAME = tuple(
    (kind, re.compile(names))
    for kind, names in (
        # Only systemd's daemons: a job may run one of its tools, such as systemd-notify.
        (Kind.INIT, r"systemd(-executor|-[a-z]+d)?|dbus-(daemon|broker)"),
        (Kind.LOGIN, r"sshd(-.*)?|dropbear|mosh-server|tmux|screen(-.*)?|zellij|dtach|a?getty|login"),
        (Kind.DRIVER, r"nvidia-(persistenced|powerd|gridd|imex|cuda-mps-.*)|nv-(hostengine|fabricmanager)|dcgm-.*"),
        (
            Kind.SUPERVISOR,
            r"crond?|atd|supervisord|dockerd|containerd(-shim.*)?|conmon|runsv|s6-supervise|monit|circusd"
            r"|slurmstepd|slurmd|raylet|salt-minion|clearml[-_]agent",
        ),
        (Kind.NOTEBOOK, r"jupyter([-_]?(lab|labhub|notebook|nbclassic|server|hub.*|.*gateway))?|notebook|marimo|voila"),
        (Kind.CONSOLE, r"ipykernel(_launcher)?|i[pP]ython3?"),
        (Kind.SCRIPT, r"xargs|g?make|watch|parallel|pixi"),
        (Kind.WRAPPER, r"su|runuser|sudo|doas|timeout|time|flock|setsid|uv|strace|tini|docker-init|dumb-init"),
        (Kind.FILTER, r"sleep|tee|cat|tail|[ef]?grep|sed|[gm]?awk|tr|ts|logger|date"),
        (Kind.LAUNCHER, r"mpirun|mpiexec(\..*)?|orterun|orted|prterun|prted|hydra_pmi_proxy|srun"),
    )
)
_SERVED_BY_PYTHON = (Kind.SUPERVISOR, Kind.NOTEBOOK, Kind.CONSOLE)
_NAME_OF_MODULE = {"supervisor.supervisord": "supervisord", "circus.circusd": "circusd"}
_OPTIONS_WITH_A_VALUE = ("-W", "-X", "-o", "+o", "-O", "+O", "--rcfile", "--init-file", "--init-command")


def is_python(process: Process) -> bool:
    """Whether it is a Python interpreter, under any name. A program that merely embeds one (vim, gdb) is not."""
    return bool(_PYTHON.fullmatch(process.exe)) or process.is_interpreter


def _executable(process: Process) -> str:
    if process.exe in ("busybox", "coreutils") and process.argv:
        return os.path.basename(process.argv[0]).lstrip("-")
    return process.exe


def operands_of(process: Process) -> tuple[str, ...]:
    """An interpreter's arguments from its script, module or code on."""
    at = 1
    while at < len(process.argv) and process.argv[at].startswith(("-", "+")):
        at += 2 if process.argv[at] in _OPTIONS_WITH_A_VALUE else 1
    return process.argv[at:]


def runs_inline_code(process: Process) -> bool:
    """Whether an interpreter was given its code with -c."""
    options = process.argv[1 : len(process.argv) - len(operands_of(process))]
    return any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options)


def program_of(process: Process) -> tuple[str, ...]:
    """Identifies a process's program: two runs of one give the same value, whatever their arguments."""
    if is_python(process) or is_shell(process):
        return process.exe, *(operands_of(process) or process.argv)[:1]
    return (_executable(process),)


def name_of(process: Process) -> str:
    """The name of its executable, or of the script or module that Python or Perl runs."""
    operands = operands_of(process)
    if (is_python(process) or process.exe.startswith("perl")) and operands and not runs_inline_code(process):
        return _NAME_OF_MODULE.get(operands[0]) or os.path.basename(operands[0]).partition(".")[0]
    return _executable(process)


def is_shell(process: Process) -> bool:
    """Whether its executable is a shell."""
    return bool(_SHELL.fullmatch(_executable(process)))


def kind_of(process: Process) -> Kind:
    """Tells what a process is, from itself alone. A container's first process is its init, whatever it runs."""
    return Kind.INIT if process.ct_pid == 1 else kind_of_program(process)


def kind_of_program(process: Process) -> Kind:
    """Tells what a process is by the program that it runs."""
    if is_shell(process):
        # A loop sent to the background from a prompt is a fork of that shell, with the same command line.
        # `bash <run.sh` has a terminal too. A prompt may read a file in a loop, but ignores TSTP for its job control.
        is_fed = process.reads_file and not process.ignores("TSTP")
        at_prompt = not operands_of(process) and ((process.has_terminal and not is_fed) or "-i" in process.argv)
        return Kind.PROMPT if at_prompt and not process.forked_without_exec else Kind.SCRIPT
    name = name_of(process)
    kind = next((kind for kind, names in _BY_NAME if names.fullmatch(name)), Kind.OTHER)
    if not is_python(process):
        return kind
    if name == "xonsh" and process.has_terminal and len(operands_of(process)) == 1 and not process.minors:
        return Kind.PROMPT
    if kind in _SERVED_BY_PYTHON and not (
        kind in NEVER_PART_OF_A_JOB and process.minors and process.forked_without_exec
    ):
        return kind
    at_prompt = process.has_terminal and not operands_of(process) and "python" in process.command
    return Kind.CONSOLE if at_prompt else Kind.LAUNCHER
