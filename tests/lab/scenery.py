"""Places that jobs run in: prompts and services."""

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS


def prompt(container, typed, session="work"):
    """Types at an interactive shell in tmux, and returns that shell."""
    container.run(f"tmux new-session -d -s {session} 'exec bash --norc'")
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
