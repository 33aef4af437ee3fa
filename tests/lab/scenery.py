"""Places that jobs run in, jobs that save, and what a reset leaves of them."""

import signal
from pathlib import Path

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS

PARENT = f"{WORKLOADS}/parent.py"
LAUNCHER = f"{WORKLOADS}/launcher.py"
_TERM_OR_USR1 = 1 << signal.SIGTERM - 1 | 1 << signal.SIGUSR1 - 1


def prompt(container, typed, session="work", shell="bash --norc"):
    """Types at an interactive shell in tmux, and returns that shell."""
    container.run(f"tmux new-session -d -s {session} 'exec {shell}'")
    pid = int(container.run(f"tmux list-panes -t {session} -F '#{{pane_pid}}'").stdout)
    container.run(f'tmux send-keys -t {session} -l -- "$(cat)"; tmux send-keys -t {session} Enter', input=typed)
    return next(each for each in container.processes() if each.pid == pid)


def service(container, name, command, extra=""):
    container.write(f"/etc/systemd/system/{name}.service", f"[Service]\nExecStart={command}\n{extra}\n")
    container.run(f"systemctl daemon-reload; systemctl start {name}")


def service_with_helper(container, helper_name, extra=""):
    """A job whose unit also holds an idle process that is not its child."""
    helper = f"setsid -f {container.python} {WORKLOADS}/idle.py --name {helper_name}"
    container.write("/root/run.sh", f"{helper}\nexec {container.python} {TRAIN}\n")
    service(container, "job", "/bin/sh /root/run.sh", extra)


def is_active(container, name):
    return container.run(f"systemctl is-active {name}", check=False).stdout.strip() in ("active", "activating")


def holding(node, *indexes):
    wait_for(lambda: all(node.used_mib()[index] > 100 for index in indexes), 60, "the jobs to take their GPUs")


def saving(container, way, more=""):
    """A job that takes a moment to write /tmp/WAY when it is asked to."""
    return f"{container.python} {TRAIN} --mib 100 --checkpoint /tmp/{way} --checkpoint-seconds 0.5 {more}".strip()


def next_stage(way):
    """What a script does after that job: it destroys the checkpoint, and leaves a mark."""
    return f"rm -f /tmp/{way}; touch /tmp/{way}.ran-on"


def all_ready(container, count):
    """Waits until that many of the lab's training jobs have their signal handlers in place."""

    def can_save(process):
        status = Path(f"/proc/{process.host_pid}/status").read_text()
        return int(status.partition("SigCgt:")[2].split()[0], 16) & _TERM_OR_USR1

    def jobs():
        return [
            process for process in container.processes() if process.command.replace(" -u", "").split()[1:2] == [TRAIN]
        ]

    wait_for(lambda: len(list(filter(can_save, jobs()))) >= count, 120, f"{count} jobs")


def files_in_tmp(container):
    return {name for name in container.run("ls /tmp").stdout.split() if not name.startswith(("tmux-", "systemd-"))}


def notes_of(call, vmid=200):
    return "\n".join(call.container(vmid)["notes"])


def frozen_cgroups(container):
    return list(container.cgroup.rglob("gpuops-*-[0-9a-f]" + "[0-9a-f]" * 7))


def killed(call):
    """The commands that got KILL while they could still run."""
    stopped = [each for container in call.result["containers"] for each in container["stopped"]]
    return [each["command"] for each in stopped if each["signal"] == "KILL" and not each["suspended"]]
