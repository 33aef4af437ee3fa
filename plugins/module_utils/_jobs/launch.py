"""The script and the unit that run a command. Check, smoke test and job all get the same script. No I/O."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._core.values import Command
from .._gpu.smi import Gpu
from .._linux.script import PATH
from .._linux.units import DEVICES_VARIABLE
from .commands import leading_words
from .deployment import Deployment

LINGER_POLLS = 30  # of 0.1 s: helpers such as PyTorch's shared-memory manager outlive their program a little
_RUNS_A_SCRIPT = re.compile(r"python[0-9.]*|torchrun|deepspeed|accelerate|bash|sh")


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    @property
    def owner(self) -> str:
        return f"{self.uid}:{self.gid}"


class Context(NamedTuple):
    """Where and as whom a deployment's commands run."""

    account: Account
    workdir: str
    venv: str | None
    env: dict[str, str]
    redirects: dict[str, str]  # paths in a command that must mean this deployment's copy


def context_of(deployment: Deployment, account: Account, gpus: Sequence[Gpu], rank_env: Mapping[str, str]) -> Context:
    job, release = deployment.job, deployment.release
    # Through "current", a later deploy would change the code under the job.
    redirects = {f"{release.dest}/current": release.path} if release else {}
    base = (
        release.path if release else posixpath.dirname(deployment.files[0].dest) if deployment.files else account.home
    )

    def place(path: str) -> str:
        return posixpath.normpath(posixpath.join(base, redirect(path, redirects)))

    venv = place(job.venv) if job.venv else None
    env = {"HOME": account.home, "USER": account.name, "LOGNAME": account.name, "LANG": "C.UTF-8", "PATH": PATH}
    env.update({"PYTHONUNBUFFERED": "1", **job.env, **rank_env})
    if release:
        env["GPUOPS_RELEASE"] = release.path
    if venv:
        env.update(VIRTUAL_ENV=venv, PATH=f"{venv}/bin:{env['PATH']}")
    if gpus:  # indexes, since some launchers cannot read UUIDs here; the order makes them nvidia-smi's
        env.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=",".join(str(gpu.index) for gpu in gpus))
    return Context(account, place(job.chdir or "."), venv, env, redirects)


def redirect(text: str, redirects: Mapping[str, str]) -> str:
    if not redirects:
        return text
    paths = "|".join(map(re.escape, sorted(redirects, key=len, reverse=True)))
    return re.sub(rf"(?<![\w./-])({paths})(?![\w.-])", lambda found: redirects[found[1]], text)


def _script(context: Context, body: str) -> str:
    """Fed to `sh -s` on its standard input, which keeps the environment out of command lines."""
    env = {name: redirect(value, context.redirects) for name, value in context.env.items()}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
    return f"{{\n{exports}cd {shlex.quote(context.workdir)} || exit 126\n{body}\n}} </dev/null\n"


def launch_script(context: Context, command: Command) -> str:
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    return _script(context, f"exec {shlex.join(redirect(word, context.redirects) for word in argv)}")


def probe_script(context: Context, commands: Sequence[Command]) -> str:
    """Prints what is missing for these commands to start, and fails if anything is."""
    lines = [
        'lack() { echo "$1"; exit 1; }',
        "program() {",
        '  found=$(command -v -- "$1") || lack "there is no program $1 on the PATH"',
        "  case $found in */*) ;; *) return 0;; esac",
        '  [ -f "$found" ] && [ -x "$found" ] || lack "$found is not executable"',
        '  [ "$(head -c 2 -- "$found" 2>/dev/null)" = "#!" ] || return 0',
        '  read -r first <"$found"; set -- ${first#??}',
        '  [ -x "$1" ] || lack "the interpreter $1 of $found is missing"',
        "  case $1:$2 in */env:[!-]*) ;; *) return 0;; esac",
        '  command -v "$2" >/dev/null || lack "the interpreter $2 of $found is missing"',
        "}",
    ]
    if context.venv:
        lines.append(
            f'venv={shlex.quote(context.venv)}; [ -x "$venv/bin/python" ] || lack "$venv has no working bin/python"'
        )
    for command in commands:
        if isinstance(command, str):
            lines.append(f"/bin/sh -n -c {shlex.quote(command)} || exit 1")
        words = [redirect(word, context.redirects) for word in leading_words(command)]
        lines += [f"program {shlex.quote(word)}" for word in words[:1]]
        if (
            words
            and _RUNS_A_SCRIPT.fullmatch(posixpath.basename(words[0]))
            and not any(re.fullmatch(r"-\w*[mc]|--module|--no.python", word) for word in words)
        ):
            scripts = [word for word in words[1:] if word.endswith((".py", ".sh")) and "=" not in word]
            lines += [
                f"[ -r {shlex.quote(word)} ] || lack {shlex.quote(f'there is no readable file {word}')}"
                for word in scripts[:1]
            ]
    return _script(context, "\n".join(lines))


def _await_helpers(members: str) -> str:
    """Only builtins read the unit's members, so that the shell is the only one of its own among them."""
    others = f"for file in {members}; do while read -r pid; do [ $pid = $$ ] || return 0; done <$file; done; return 1"
    polls = f"for _ in $(seq {LINGER_POLLS}); do others || break; sleep 0.1; done"
    script = f'exec 2>/dev/null; others() {{ {others}; }}; [ "$EXIT_STATUS" != 0 ] || {polls}'
    return f"ExecStop=-+/bin/sh -c '{script.replace('$', '$$')}'"


def unit_text(name: str, stem: str, log: str, account: Account, gpus: Sequence[Gpu], seconds: float | None) -> str:
    """The same from run to run where it can be, which saves a daemon-reload."""
    members = " ".join(f"/sys/fs/cgroup{layout}/system.slice/{name}/cgroup.procs" for layout in ("", "/systemd"))
    lines = [
        "# Written by gpuops.proxmox, and replaced at the next start.",
        "[Unit]",
        f"Description={name.removesuffix('.service').replace('-', ' ', 2)}",
        "StartLimitIntervalSec=0",
        "[Service]",
        f"User={account.name}",
        "ExecStart=/bin/sh -s",
        f"StandardInput=file:{stem}.sh",
        f"StandardOutput=append:{log}",
        "StandardError=inherit",
        *([_await_helpers(members)] if seconds else []),
        # This runs between the command's exit and the end of what it left behind. The first PID is that of cat.
        f"ExecStop=-+/bin/sh -c 'exec >{stem}.left 2>/dev/null; echo $$$$; exec cat {members}'",
        # systemd forgets how a unit ended once it unloads it.
        f"""ExecStopPost=+/bin/sh -c 'echo "$$SERVICE_RESULT $$EXIT_CODE $$EXIT_STATUS" >{stem}.exit'""",
        "Restart=no",
        "IgnoreSIGPIPE=no",
        "LimitMEMLOCK=infinity",
        "LimitNOFILE=1048576",
        "LimitNPROC=infinity",
        "TasksMax=infinity",
    ]
    if gpus:
        lines.append(f"Environment={DEVICES_VARIABLE}={','.join(gpu.uuid for gpu in gpus)}")
    if seconds:
        lines += [f"RuntimeMaxSec={seconds:.3f}", "TimeoutStopSec=5"]
    return "\n".join(lines) + "\n"
