"""The surroundings of a deployment's commands, and the script that runs one of them there. No I/O."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._core.values import Command
from .._gpu.smi import Gpu
from .._linux.script import ShellFunction, program
from .._linux.spawn import PATH
from .deployment import Deployment

LINGER_POLLS = 30  # of 0.1 s: helpers such as PyTorch's shared-memory manager outlive their program a little
# torchrun would KILL its ranks 30 s after a TERM. A reset has its own deadline.
_DEFAULT_ENV = {"PYTHONUNBUFFERED": "1", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "86400"}
_PORT_VARIABLES = ("MASTER_PORT", "PET_MASTER_PORT")
# In `yes | program`, yes dies of SIGPIPE when the program ends. pipefail would call that a failure.
_FORGIVE_SIGPIPE = '\n\nexit "$(($? == 141 && PIPESTATUS[-1] == 0 ? 0 : $?))"'

_ENTER_FOLDER = ShellFunction("""
    enter_job_folder() {
      cd "$1" || exit 126
    }""")
_EXEC_CODE = ShellFunction("""
    exec_shell_code() {
      [ ! -x /bin/bash ] || exec /bin/bash -o pipefail -c "$1$2"
      exec /bin/sh -c "$1"
    }""")
# Runs in a mount namespace of its own. An overlay needs a place for its changes that is no overlay itself.
_SHIELD = ShellFunction("""
    shield_paths() {
      overlay() {
        mkdir -p "$1/upper" "$1/work" && ln -sfn "$path" "$1/lower" || return
        chown --reference="$path" "$1/upper" && chmod --reference="$path" "$1/upper" || return
        layers=lowerdir=$1/lower,upperdir=$1/upper,workdir=$1/work
        mount -t overlay -o "userxattr,$layers" trial "$path" || mount -t overlay -o "$layers" trial "$path"
      } 2>/dev/null
      in_memory() { mkdir "$1" && mount -t tmpfs -o size=2g trial "$1" 2>/dev/null; }
      for given; do
        path=$(readlink -e "$given") || continue
        place=$(mktemp -d "$GPUOPS_TRIAL/XXXXXX") || return
        if [ ! -d "$path" ]; then
          mount --bind "$path" "$path" && mount -o remount,bind,ro "$path" || return
        elif ! overlay "$place" && ! { in_memory "$place/memory" && overlay "$place/memory"; }; then
          echo "$given looks empty in this trial, since the container may not mount an overlay."
          mount -t tmpfs -o size=2g,mode=1777 trial "$path" || return
        fi
      done
    }""")


class Account(NamedTuple):
    """A user of the container."""

    name: str
    uid: int
    gid: int
    home: str

    @property
    def owner(self) -> str:
        """The user and group as chown takes them."""
        return f"{self.uid}:{self.gid}"


class Context(NamedTuple):
    """Where and as whom a deployment's commands run."""

    account: Account
    workdir: str
    venv: str | None
    env: dict[str, str]
    redirects: dict[str, str]  # paths in a command that must mean this deployment's copy
    shielded: Sequence[str] = ()  # paths that the command can read, and whose changes are thrown away

    @property
    def starts_as(self) -> Account:
        """Who runs the launch script. Only root can shield paths, and the script then changes user itself."""
        return Account("root", 0, 0, "/root") if self.shielded else self.account


def context_of(deployment: Deployment, account: Account, gpus: Sequence[Gpu], rank_env: Mapping[str, str]) -> Context:
    """Works out a deployment's surroundings. `gpus` is empty unless the job is confined to some."""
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
    env.update(_DEFAULT_ENV)
    env.update({name: expand_home(value, account.home) for name, value in job.environment.items()})
    env.update(rank_env)
    # The user knows which port is free. torchrun reads the second name, and most other launchers the first.
    port = job.environment.get("MASTER_PORT") or job.environment.get("PET_MASTER_PORT")
    env.update({name: job.environment.get(name, port) for name in _PORT_VARIABLES if port and name in rank_env})
    if release:
        env["GPUOPS_RELEASE"] = release.path
    if venv:
        env.update(VIRTUAL_ENV=venv, PATH=f"{venv}/bin:{env['PATH']}")
    if gpus:  # indexes, since some launchers cannot read UUIDs here; the order makes them nvidia-smi's
        env.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=",".join(str(gpu.index) for gpu in gpus))
    return Context(account, place(job.chdir or "."), venv, env, redirects)


def redirect(text: str, redirects: Mapping[str, str]) -> str:
    """Replaces each of these paths in a text, the longest first."""
    if not redirects:
        return text
    paths = "|".join(map(re.escape, sorted(redirects, key=len, reverse=True)))
    return re.sub(rf"(?<![\w./-])({paths})(?![\w.-])", lambda found: redirects[found[1]], text)


def expand_home(value: str, home: str) -> str:
    """Replaces a `~` that begins a path, as a shell does in an assignment."""
    return re.sub(r"(?:^|(?<=:))~(?=/)|^~\Z", lambda _found: home.rstrip("/") or "/", value)


def _fed(reader: str, script: str) -> str:
    end = f"END_{os.urandom(8).hex()}"
    return f"{reader} /bin/sh -s <<'{end}'\n{script}{end}\n"


def _behind_shield(context: Context, script: str) -> str:
    """Wraps a launch script for root to run, so that its changes to the shielded paths are thrown away."""
    as_user = _fed(f"exec {program('chroot', f'--userspec={context.account.name}', '/')}", script)
    inside = f"{{\n{_SHIELD(*context.shielded)} || exit 126\n{as_user}}}\n"
    return (
        f"{{\nPATH={PATH} GPUOPS_TRIAL=$(mktemp -d /var/tmp/gpuops-trial.XXXXXX) || exit 126\nexport GPUOPS_TRIAL\n"
        """trap 'rm -rf "$GPUOPS_TRIAL"' EXIT\ntrap 'exit 143' TERM\n"""
        f"{_fed('unshare --mount --propagation slave', inside)}exit\n}}\n"
    )


def launch_script(context: Context, command: Command) -> str:
    """Writes the script that runs a command. `sh -s` reads it, which keeps the environment out of command lines."""
    if context.shielded:
        return _behind_shield(context, launch_script(context._replace(shielded=()), command))
    assignments = (f"{name}={redirect(value, context.redirects)}" for name, value in context.env.items())
    if isinstance(command, str):
        # After an &&, the same status may mean that the rest was skipped.
        forgiving = "|" in command and "&&" not in command.partition("|")[2]
        start = _EXEC_CODE(redirect(command, context.redirects), _FORGIVE_SIGPIPE if forgiving else "")
    else:
        start = program("exec", *(redirect(word, context.redirects) for word in command))
    return f"{{\n{program('export', *assignments) + _ENTER_FOLDER(context.workdir) + start}\n}} </dev/null\n"
