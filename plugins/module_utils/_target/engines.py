"""Docker and Podman in a container: which containers they run, and which process is a client of which."""

from __future__ import annotations

import json
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._linux.child import Output
from .._linux.files import read_link
from .._linux.kinds import name_of
from .._linux.process import Identity, Process, engine_id
from .._linux.script import ShellFunction
from .._linux.tree import Tree
from .container import Container
from .systemd import AS_UID

ANSWER_SECONDS = 10  # for one command, which is then killed so that the shell stays usable
_CLIENTS = ("docker", "podman", "docker-compose")
_COMPOSE_FOLDER = "com.docker.compose.project.working_dir"
_VERBS = ("run", "start", "attach", "wait", "exec", "up", "logs")

ASK_OWNER = ShellFunction(
    """
    ask_owner() (
      uid=$1 seconds=$2; shift 2
      as_uid "$uid" timeout -k 1 "$seconds" "$@" 2>/dev/null
    )
    """,
    AS_UID,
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
        """Returns one value of what `inspect` says, or None."""
        return (self.details.get(section) or {}).get(key)

    def command(self, verb: str) -> str:
        """Returns the command with which a person starts or stops the workload."""
        return shlex.join([*self.tool, verb, self.name]) + (f", as user {self.uid}" if self.uid else "")


def ask_owner(container: Container, uid: int, *argv: str) -> Output:
    """Runs the command-line tool of a daemon, as the user who runs that daemon."""
    return container.shell.run(ASK_OWNER(uid, ANSWER_SECONDS, *argv), argv[0], 2 * ANSWER_SECONDS)


def inspect_containers(container: Container, tree: Tree, asked: set[Identity]) -> list[Workload]:
    """Asks about each Docker or Podman container whose first process is not in `asked`, and adds that process."""
    found: dict[tuple[int, tuple[str, ...]], dict[str, tuple[Process, Process]]] = defaultdict(dict)
    for first in tree:
        monitor = tree.parent(first)
        if first.nested_pid == 1 and monitor and first.identity not in asked:
            asked.add(first.identity)
            if container_id := engine_id(f"{first.cgroup} {monitor.command}"):
                uid = container.view.procfs.container_uid(monitor)
                rootless = ("-H", f"unix:///run/user/{uid}/docker.sock") if uid else ()
                tool = ("podman",) if name_of(monitor) == "conmon" else ("docker", *rootless)
                found[uid, tool][container_id] = first, monitor
    workloads = []
    for (uid, tool), processes in found.items():
        try:
            for details in json.loads(ask_owner(container, uid, *tool, "container", "inspect", *processes).text):
                name, container_id = details["Name"].lstrip("/"), details["Id"]
                workloads.append(Workload(name, *processes[container_id], uid, tool, container_id, details))
        except (ValueError, LookupError, TypeError):
            container.outcome.note(f"{tool[0]} did not say which containers it runs.")
    return workloads


def is_client(process: Process) -> bool:
    """Whether the process is the command-line tool of Docker or Podman."""
    return process.exe in _CLIENTS and not process.nested_pid


def verb_of(client: Process) -> tuple[str, list[str]]:
    """Splits a client's command line into its verb and the words after the verb."""
    words = [part for word in client.argv[1:] for part in (word.split("=", 1) if word[:7] == "--name=" else [word])]
    at = next((at for at, word in enumerate(words) if word in _VERBS), None)
    return ("", []) if at is None else (words[at], words[at + 1 :])


def clients_of(workload: Workload, processes: Sequence[Process]) -> list[Process]:
    """Finds the clients that name a container or its Compose project, or else the only one that could have run it."""
    clients = list(filter(is_client, processes))
    alike = [client for client in clients if _could_have_run(client, workload)]
    return [client for client in clients if _names(client, workload)] + (alike if len(alike) == 1 else [])


def _names(client: Process, workload: Workload) -> bool:
    verb, words = verb_of(client)
    if verb == "run":
        return "--name" in words and words[words.index("--name") + 1 :][:1] == [workload.name]
    if verb == "up":
        project = (workload.setting("Config", "Labels") or {}).get(_COMPOSE_FOLDER)
        return bool(project == read_link(f"/proc/{client.pid}/cwd"))
    return any(word == workload.name or (len(word) >= 12 and workload.container_id.startswith(word)) for word in words)


def _could_have_run(client: Process, workload: Workload) -> bool:
    """Whether the client is a `run` without a name, of the container's image and command, and older than it."""
    verb, words = verb_of(client)
    image = workload.setting("Config", "Image") or ""
    # Podman says localhost/train:latest for what was typed as train.
    spellings = (image, image.removesuffix(":latest"))
    typed = next((word for word in words if any(f"/{each}".endswith(f"/{word}") for each in spellings)), None)
    attached = workload.setting("Config", "AttachStdout")
    if verb != "run" or "--name" in words or not typed or not attached:
        return False
    command = words[words.index(typed) + 1 :]
    return client.start <= workload.main.start and command in ([], workload.setting("Config", "Cmd"))
