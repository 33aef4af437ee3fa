"""Docker, Podman and supervisord: asks what they run, and has them stop it, so that they do not bring it back."""

from __future__ import annotations

import posixpath
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._linux.kinds import operands_of
from .._linux.process import Identity, Process
from .._linux.script import ShellFunction, in_turn
from .._linux.tree import Tree
from .._target.container import Container
from .._target.engines import ANSWER_SECONDS, ASK_OWNER, Workload, ask_owner, clients_of, inspect_containers, verb_of
from .._target.systemd import AS_UID
from .suspend import Freezer

# A container that was started with --rm may be gone already.
_STOP_CONTAINER = ShellFunction(
    """
    stop_container() (
      uid=$1 seconds=$2 id=$3; shift 3
      as_uid "$uid" timeout -k 1 "$seconds" "$@" stop -t 0 "$id" && exit
      running=$(ask_owner "$uid" "$seconds" "$@" ps -q --filter "id=$id") && [ -z "$running" ]
    )
    """,
    ASK_OWNER,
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
    ASK_OWNER,
)
_BEGIN_STOP = ShellFunction(
    """
    begin_stop() { as_uid "$@" >/dev/null 2>&1 & }
    """,
    AS_UID,
)
_POLL_SECONDS = 0.01


class Owners:
    """Talks to the owners in one container. An owner that does not answer counts as an ordinary parent."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._procfs = container.view.procfs
        self._asked: set[Identity] = set()
        self.workloads: dict[Identity, Workload] = {}  # by main process

    def learn_containers(self, tree: Tree) -> bool:
        """Asks about every Docker and Podman container that is new to us. Returns whether there was any."""
        found = inspect_containers(self._container, tree, self._asked)
        self.workloads.update({workload.main.identity: workload for workload in found})
        return bool(found)

    def learn_program(self, main: Process, daemon: Process) -> None:
        """Asks supervisord what it calls one of its children."""
        if main.identity in self._asked or daemon.nested_pid:
            return
        self._asked.add(main.identity)
        uid, tool = self._procfs.container_uid(daemon), self._supervisorctl(daemon)
        listed = ask_owner(self._container, uid, *tool, "status").text
        names = re.findall(rf"(?m)^(\S+) +RUNNING +pid {main.ct_pid},", listed)
        for starting in re.findall(r"(?m)^(\S+) +STARTING", listed) if not names else ():  # listed without a PID
            if ask_owner(self._container, uid, *tool, "pid", starting).text.strip() == str(main.ct_pid):
                names.append(starting)
        if names:
            self.workloads[main.identity] = Workload(names[0], main, daemon, uid, tool)

    def clients(self, tree: Tree) -> dict[int, int]:
        """Maps each attached client to the process in a container that it waits for, by node PID."""
        containers = [each for each in self.workloads.values() if each.container_id and tree.find(each.main.pid)]
        pairs = [(client, workload) for workload in containers for client in clients_of(workload, list(tree))]
        containers_of = Counter(client.pid for client, _workload in pairs)
        attached = {}
        for client, workload in pairs:
            verb = verb_of(client)[0]
            if verb == "exec":
                for entered in tree.children(workload.owner):
                    if _was_started_by(entered, client):
                        attached[client.pid] = entered.pid
            elif verb != "logs" and containers_of[client.pid] == 1:  # Compose outlives one of several containers
                attached[client.pid] = workload.main.pid
        return attached

    def pass_signal(self, workload: Workload, signal: str) -> bool:
        """Has the owner send the main process its signal, and so know that the exit is wanted. Returns if it did."""
        if not workload.container_id:
            if signal == "TERM":  # it has no way to stop a program with a signal of our choice
                self.stop(workload)
            return signal == "TERM"
        # Docker goes on restarting a container that got any other signal than its own for stopping.
        own = str(workload.setting("Config", "StopSignal") or "TERM") if signal == "TERM" else signal
        return not ask_owner(
            self._container, workload.uid, *workload.tool, "kill", "-s", own, workload.container_id
        ).status

    def signal_programs(self, programs: Sequence[Workload], freezer: Freezer) -> list[Workload]:
        """Has supervisord signal its programs, and pauses it before its stopwaitsecs can pass. Returns which it did.

        supervisorctl is slow to start, so all requests are lined up first. A paused program shows its signal at once.
        """
        daemons, mains = [each.owner for each in programs], [each.main for each in programs]

        def are_lined_up() -> bool:
            clients = [each for each in self._procfs.scan(self._container.cgroup.pids()) if "stop" in each.argv[-2:-1]]
            connected = [each for each in clients if "socket:" in " ".join(self._procfs.open_files(each).values())]
            return {each.name for each in programs} <= {each.argv[-1] for each in connected}

        def is_signalled(main: Process) -> bool:
            return self._procfs.has_pending_signal(main) or not self._procfs.is_running(main)

        freezer.wait_for(mains)
        freezer.pause(daemons)
        requests = in_turn(_BEGIN_STOP(each.uid, *each.tool, "stop", each.name) for each in programs)
        self._container.shell.run(requests, "supervisorctl")
        _wait_for(are_lined_up, 10 * _POLL_SECONDS)
        freezer.pause(mains)
        freezer.resume(daemons)
        _wait_for(lambda: all(map(is_signalled, mains)), _POLL_SECONDS)
        freezer.pause(daemons)
        signalled = [each for each in programs if is_signalled(each.main)]
        freezer.resume(mains)
        freezer.wait_for(mains)  # again, since resuming a process lets go of its pipes
        return signalled

    def stop(self, workload: Workload) -> None:
        """Has the owner stop the workload. Docker and Podman kill what is left of it; supervisord begins to stop it."""
        if workload.tool == ("podman",):
            # Podman 4.3 restarts a container after `kill`, and ignores a stop between the exit and that restart.
            # `cleanup` returns once it has acted on the exit, and refuses a container that still runs.
            ask_owner(self._container, workload.uid, "podman", "container", "cleanup", workload.container_id)
        if workload.container_id:
            script = _STOP_CONTAINER(workload.uid, ANSWER_SECONDS, workload.container_id, *workload.tool)
        else:
            script = _STOP_PROGRAM(workload.uid, ANSWER_SECONDS, workload.name, *workload.tool)
        status, text = self._container.shell.run(script, f"stopping {workload}", 3 * ANSWER_SECONDS)
        if status:
            seen = f"{workload} may come back, since its owner did not stop it: {shorten(text, 200) or 'no answer'}"
            raise GpuOpsError("respawned", seen, f"In the container: {workload.command('stop')}.")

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


def _wait_for(condition: Callable[[], bool], pause: float) -> None:
    until = time.monotonic() + ANSWER_SECONDS
    while not condition() and time.monotonic() < until:
        time.sleep(pause)


def _was_started_by(process: Process, client: Process) -> bool:
    """Whether a process in a container runs the command that this `exec` was given."""
    arguments = process.argv[1:]
    return process.nested_pid > 1 and bool(arguments) and client.argv[-len(arguments) :] == arguments
