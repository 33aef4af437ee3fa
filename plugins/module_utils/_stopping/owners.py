"""Docker, Podman and supervisord: asks what they run, and has them stop it, so that they do not bring it back."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._linux.child import Output
from .._linux.kinds import name_of, operands_of
from .._linux.process import Identity, Process
from .._linux.script import ShellFunction
from .._linux.tree import Tree
from .._target.container import Container
from .._target.systemd import AS_UID

_ANSWER_SECONDS = 10  # for one command, which is then killed so that the shell stays usable
_CLIENTS = ("docker", "podman", "docker-compose")
_COMPOSE_FOLDER = "com.docker.compose.project.working_dir"

_ASK_OWNER = ShellFunction(
    """
    ask_owner() (
      uid=$1 seconds=$2; shift 2
      as_uid "$uid" timeout -s KILL "$seconds" "$@" 2>/dev/null
    )
    """,
    AS_UID,
)
# A container that was started with --rm may be gone already.
_STOP_CONTAINER = ShellFunction(
    """
    stop_container() (
      uid=$1 seconds=$2 id=$3; shift 3
      as_uid "$uid" timeout -s KILL "$seconds" "$@" stop -t 0 "$id" && exit
      running=$(ask_owner "$uid" "$seconds" "$@" ps -q --filter "id=$id") && [ -z "$running" ]
    )
    """,
    _ASK_OWNER,
)
# `supervisorctl stop` waits for the program's end, so it runs on in the background.
_STOP_PROGRAM = ShellFunction(
    """
    stop_supervised() (
      uid=$1 seconds=$2 name=$3; shift 3
      as_uid "$uid" "$@" stop "$name" >/dev/null 2>&1 &
      read -r now _ </proc/uptime
      limit=$((${now%.*} + seconds))
      while before "$limit"; do
        state=$(ask_owner "$uid" "$seconds" "$@" status "$name")
        case ${state#"$name"} in *" STOPPING"* | *" STOPPED"* | *" EXITED"* | *" FATAL"*) exit 0 ;; esac
      done
      echo "$state"; exit 1
    )
    """,
    _ASK_OWNER,
)


class Workload(NamedTuple):
    """A Docker or Podman container, or a program of supervisord."""

    name: str
    main: Process
    owner: Process  # the main process's parent
    uid: int  # the owner's
    tool: tuple[str, ...]  # the command that talks to the owner
    container_id: str = ""  # empty for a program of supervisord
    details: Mapping[str, Any] = {}  # what `inspect` says of a container

    def __str__(self) -> str:
        return f"{'container' if self.container_id else 'supervisord program'} {self.name}"

    def setting(self, section: str, key: str) -> Any:
        """One value of what `inspect` says, or None."""
        return (self.details.get(section) or {}).get(key)

    def command(self, verb: str) -> str:
        """The command for a person to start or stop it with."""
        return shlex.join([*self.tool, verb, self.name]) + (f", as user {self.uid}" if self.uid else "")


def is_client(process: Process) -> bool:
    """Whether it is the command line of Docker or Podman."""
    return process.exe in _CLIENTS and not process.nested_pid


class Owners:
    """Talks to the owners in one container. One that does not answer owns nothing, and stays a mere parent."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._procfs = container.view.procfs
        self._asked: set[Identity] = set()
        self.workloads: dict[Identity, Workload] = {}  # by main process

    def learn_containers(self, tree: Tree) -> bool:
        """Asks about every Docker and Podman container that is new to us. Returns whether there was any."""
        found: dict[tuple[int, tuple[str, ...]], dict[str, tuple[Process, Process]]] = defaultdict(dict)
        for first in tree:
            monitor = tree.parent(first)
            if first.nested_pid == 1 and monitor and first.identity not in self._asked:
                self._asked.add(first.identity)
                if ids := re.findall(r"[0-9a-f]{64}", f"{first.cgroup} {monitor.command}"):
                    uid = self._procfs.container_uid(monitor)
                    rootless = ("-H", f"unix:///run/user/{uid}/docker.sock") if uid else ()
                    tool = ("podman",) if name_of(monitor) == "conmon" else ("docker", *rootless)
                    found[uid, tool][ids[0]] = first, monitor
        for (uid, tool), containers in found.items():
            try:
                listed = json.loads(self._ask(uid, *tool, "container", "inspect", *containers).text)
                for details in listed:
                    name, container_id = details["Name"].lstrip("/"), details["Id"]
                    first, monitor = containers[container_id]
                    self.workloads[first.identity] = Workload(name, first, monitor, uid, tool, container_id, details)
            except (ValueError, LookupError, TypeError):
                self._container.outcome.note(f"{tool[0]} did not say which containers it runs.")
        return bool(found)

    def learn_program(self, main: Process, daemon: Process) -> None:
        """Asks supervisord what it calls one of its children."""
        if main.identity in self._asked or daemon.nested_pid:
            return
        self._asked.add(main.identity)
        uid, tool = self._procfs.container_uid(daemon), self._supervisorctl(daemon)
        listed = self._ask(uid, *tool, "status").text
        names = re.findall(rf"(?m)^(\S+) +RUNNING +pid {main.ct_pid},", listed)
        for starting in re.findall(r"(?m)^(\S+) +STARTING", listed) if not names else ():  # listed without a PID
            if self._ask(uid, *tool, "pid", starting).text.strip() == str(main.ct_pid):
                names.append(starting)
        if names:
            self.workloads[main.identity] = Workload(names[0], main, daemon, uid, tool)

    def clients(self, tree: Tree) -> dict[int, int]:
        """Maps each attached client to the process in a container that it waits for, by node PID."""
        clients = list(filter(is_client, tree))
        containers = [each for each in self.workloads.values() if each.container_id and tree.find(each.main.pid)]
        attached = {}
        for workload in containers if clients else ():
            named = [client for client in clients if self._names(client, workload, containers)]
            alike = [client for client in clients if _could_have_run(client, workload)]
            for client in named or (alike if len(alike) == 1 else ()):
                attached[client.pid] = workload.main.pid
            for entered in tree.children(workload.owner):
                for client in clients:
                    if _has_entered(client, workload, entered):
                        attached[client.pid] = entered.pid
        return attached

    def pass_signal(self, workload: Workload, signal: str) -> bool:
        """Has the owner send the main process its signal, and so know that the exit is wanted. Returns if it did."""
        if not workload.container_id:
            if signal == "TERM":  # it has no way to stop a program with a signal of our choice
                self.stop(workload)
            return signal == "TERM"
        # Docker goes on restarting a container that got any other signal than its own for stopping.
        own = str(workload.setting("Config", "StopSignal") or "TERM") if signal == "TERM" else signal
        return not self._ask(workload.uid, *workload.tool, "kill", "-s", own, workload.container_id).status

    def stop(self, workload: Workload) -> None:
        """Has the owner stop the workload. Docker and Podman kill what is left of it; supervisord begins to stop it."""
        if workload.container_id:
            script = _STOP_CONTAINER(workload.uid, _ANSWER_SECONDS, workload.container_id, *workload.tool)
        else:
            script = _STOP_PROGRAM(workload.uid, _ANSWER_SECONDS, workload.name, *workload.tool)
        status, text = self._container.shell.run(script, f"stopping {workload}", 3 * _ANSWER_SECONDS)
        if status:
            seen = f"{workload} may come back, since its owner did not stop it: {shorten(text, 200) or 'no answer'}"
            raise GpuOpsError("respawned", seen, f"In the container: {workload.command('stop')}.")

    def _ask(self, uid: int, *argv: str) -> Output:
        return self._container.shell.run(_ASK_OWNER(uid, _ANSWER_SECONDS, *argv), argv[0], 2 * _ANSWER_SECONDS)

    def _supervisorctl(self, daemon: Process) -> tuple[str, ...]:
        """The supervisorctl that belongs to this daemon, with the daemon's configuration."""
        folder = self._procfs.working_folder(daemon)
        script, *arguments = operands_of(daemon) or ("",)
        if script == "supervisor.supervisord":
            tool: tuple[str, ...] = (daemon.argv[0], "-m", "supervisor.supervisorctl")
        else:
            tool = (posixpath.join(folder, posixpath.dirname(script), "supervisorctl").removeprefix("/usr/bin/"),)
        given = re.search(r"(?:^|\0)(?:-[a-z]*c\0?|--configuration[=\0])([^\0]+)", "\0".join(arguments))
        return (*tool, "-c", posixpath.join(folder, given[1])) if given else tool

    def _names(self, client: Process, workload: Workload, containers: Sequence[Workload]) -> bool:
        """Whether a client's command line names this container, or the Compose project that has no other."""
        verb, words = _verb_of(client)
        if verb == "run" and "--name" in words:
            return words[words.index("--name") + 1 :][:1] == [workload.name]
        if verb == "up":
            projects = [(each.setting("Config", "Labels") or {}).get(_COMPOSE_FOLDER) for each in containers]
            folder = self._procfs.working_folder(client)
            return projects.count(folder) == 1 and containers[projects.index(folder)] is workload
        return verb in ("start", "attach", "wait") and _mentions(words, workload)


def _verb_of(client: Process) -> tuple[str, list[str]]:
    """Splits a client's command line into its verb and the words after that."""
    words = [part for word in client.argv[1:] for part in (word.split("=", 1) if word[:7] == "--name=" else [word])]
    verbs = ("run", "start", "attach", "wait", "exec", "up", "logs")
    at = next((at for at, word in enumerate(words) if word in verbs), None)
    return ("", []) if at is None else (words[at], words[at + 1 :])


def _mentions(words: Sequence[str], workload: Workload) -> bool:
    return any(word == workload.name or (len(word) >= 12 and workload.container_id.startswith(word)) for word in words)


def _could_have_run(client: Process, workload: Workload) -> bool:
    """Whether this is a `run` without a name, of the container's image and command, from before it started."""
    verb, words = _verb_of(client)
    image = workload.setting("Config", "Image")
    if verb != "run" or "--name" in words or image not in words or not workload.setting("Config", "AttachStdout"):
        return False
    command = words[words.index(image) + 1 :]
    return client.start <= workload.main.start and command in ([], workload.setting("Config", "Cmd"))


def _has_entered(client: Process, workload: Workload, process: Process) -> bool:
    """Whether the client is the `exec` that started this process in the container."""
    verb, words = _verb_of(client)
    arguments = list(process.argv[1:])
    same_command = bool(arguments) and words[-len(arguments) :] == arguments
    return verb == "exec" and process.nested_pid > 1 and same_command and _mentions(words, workload)
