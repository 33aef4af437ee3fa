"""Runs one of the collection's modules on a lab node, at a fraction of a playbook's cost.

The module and its action plugin are real. What is left out is ansible-playbook, SSH, and the packing of the module,
which instead lies unpacked on the node and keeps its bytecode.
"""

import importlib
import json
import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import ansible
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.playbook.play_context import PlayContext
from ansible.playbook.task import Task
from ansible.template import Templar
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._settings.options import OPTION_SETS

from lab import wait_for
from lab.common import REPOSITORY
from lab.machines.machine import ENVIRONMENT
from lab.machines.namespaces import PR_SET_PDEATHSIG, libc
from tests.lab.harness import HANG_SECONDS

PLUGINS = "ansible_collections.gpuops.proxmox.plugins"
UNPACKED = "/lab/modules"
ONLY_TO_DEPLOY = {*OPTION_SETS["sources"], *OPTION_SETS["victims"]} - {"scope"}


def unpack_modules(node):
    """Copies Ansible's module_utils and the collection's node side to the node, once."""
    top = node.root / UNPACKED.lstrip("/")
    if top.exists():
        return
    shutil.copytree(Path(ansible.__file__).with_name("module_utils"), top / "ansible/module_utils")
    (top / "ansible/__init__.py").touch()
    for folder in ("modules", "module_utils"):
        shutil.copytree(REPOSITORY / "plugins" / folder, top.joinpath(*PLUGINS.split("."), folder))


class DirectTransport:
    """Takes the place of an action plugin's ways to reach the node."""

    lab_node = None
    request = None  # for pct_job, in place of the one that a role's earlier steps would lead to

    def call_node(self, **more):
        if self.request:
            self.targets = [target._replace(request=self.request) for target in self.targets]
        return super().call_node(**more)

    def _execute_module(self, module_name=None, module_args=None, **_):
        name = module_name or self._task.action
        arguments = {
            **(self._task.args if module_args is None else module_args),
            "_ansible_check_mode": self._task.check_mode,
            "_ansible_diff": self._task.diff,
            "_ansible_module_name": name,
        }
        command = f"PYTHONPATH={UNPACKED} exec python3 -m {PLUGINS}.modules.{name.rpartition('.')[2]}"
        done = self._low_level_execute_command(command, in_data=json.dumps({"ANSIBLE_MODULE_ARGS": arguments}).encode())
        if not done["stdout"].strip():
            return {"failed": True, "msg": "MODULE FAILURE", "rc": done["rc"], "module_stderr": done["stderr"]}
        result = json.loads(done["stdout"])
        try:
            json.dumps(result, ensure_ascii=False).encode()
        except UnicodeEncodeError:  # Ansible refuses the whole result for one such string
            return {"failed": True, "msg": "Refusing to deserialize an invalid UTF8 string value"}
        return result

    def _low_level_execute_command(self, cmd, in_data=None, **_):
        argv = [*self.lab_node.enter(), *ENVIRONMENT, "setsid", "-fw", "/bin/sh", "-c", f"cd && {cmd}"]
        done = subprocess.run(argv, input=in_data or b"", capture_output=True, check=False)
        stdout, stderr = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        return {"rc": done.returncode, "stdout": stdout, "stderr": stderr}

    def _transfer_file(self, local_path, remote_path):
        done = self._low_level_execute_command(f"cat >{shlex.quote(remote_path)}", Path(local_path).read_bytes())
        if done["rc"]:
            raise AnsibleError(f"failed to transfer file to {remote_path}: {done['stderr']}")
        return remote_path

    def _remove_tmp_path(self, *_, **__):
        """Nothing was put there."""


def fetch_file(node, remote_path, local_path):
    with open(local_path, "wb") as file:
        if subprocess.run([*node.enter(), "cat", remote_path], stdout=file, check=False).returncode:
            raise AnsibleError(f"failed to transfer file from {remote_path}")


class DirectConnection:
    """Takes the place of the SSH connection. `env` stands for the program ssh."""

    transport = "ssh"
    _shell = SimpleNamespace(tmpdir=None)

    def __init__(self, node):
        self._node = node
        self._options = {"ssh_executable": "env", "ssh_args": ""}
        self.get_option, self.set_option = self._options.get, self._options.__setitem__
        self.fetch_file = partial(fetch_file, node)

    def exec_command(self, command, **_):
        subprocess.run([self._options["ssh_executable"], *self._node.enter(), "/bin/sh", "-c", command], check=False)


def make_action(node, name, options, check_mode, diff, request):
    """The module's action plugin, set to run one task on the node."""
    task = Task()
    task.action, task.args = f"gpuops.proxmox.{name}", options
    task.check_mode, task.diff, task.async_val = check_mode, diff, 0
    plugin = importlib.import_module(f"{PLUGINS}.action.{name}").ActionModule
    direct = type("ActionModule", (DirectTransport, plugin), {"lab_node": node, "request": request})
    loader = DataLoader()
    return direct(task, DirectConnection(node), PlayContext(), loader, Templar(loader), None)


class Call:
    """One task, in a forked process as in Ansible. Reading any outcome waits for it."""

    def __init__(self, lab, node, action, folder):
        self._node = node
        self._folder = Path(tempfile.mkdtemp(dir=lab.folder))
        self.process = multiprocessing.get_context("fork").Process(target=self._work, args=(action, folder))
        self.process.start()

    def _work(self, action, folder):
        os.setsid()
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.chdir(folder)
        with open(self._folder / "output", "w", buffering=1) as output, redirect_stdout(output):
            result = action.run(task_vars={"inventory_hostname": self._node.name})
        (self._folder / "result.json").write_text(json.dumps(result))

    def wait(self):
        self.process.join(HANG_SECONDS)
        assert not self.running(), f"the module did not end within {HANG_SECONDS} s"
        return self

    def running(self):
        return self.process.is_alive()

    def kill(self, number=signal.SIGKILL):
        """Sends a signal to the modules that run on this node, once there is one."""

        def modules():
            return [process for process in self._node.find(PLUGINS) if process.title == "python3"]

        for process in wait_for(modules, what="the module to start"):
            os.kill(process.host_pid, number)
        return self

    @property
    def result(self):
        """What `register` would hold."""
        written = self.wait()._folder / "result.json"
        assert written.exists(), "the action plugin crashed: see the captured stderr"
        return json.loads(written.read_text())

    @property
    def printed(self):
        """What the action plugin has printed so far."""
        path = self._folder / "output"
        return path.read_text() if path.exists() else ""

    @property
    def output(self):
        """What the action plugin printed, then the result as JSON."""
        result = json.dumps(self.result, indent=1, ensure_ascii=False)
        return self.printed + result

    def container(self, vmid=200):
        return next(container for container in self.result["containers"] if container["vmid"] == vmid)

    @property
    def failures(self):
        assert "failures" in self.result, self.output
        return self.result["failures"]

    def codes(self, vmid):
        return {failure["code"] for failure in self.failures if failure.get("vmid") == vmid}

    @property
    def changed(self):
        return self.result["changed"]

    def passed(self):
        assert not self.result.get("failed"), self.output
        return self

    def failed(self, *codes):
        """With exactly these codes, if any are given."""
        assert self.result.get("failed"), self.output
        if codes:
            assert {failure["code"] for failure in self.failures} == set(codes), self.output
        return self


class Modules:
    def __init__(self, lab):
        self._lab = lab
        self._started = []

    def start(self, name, /, *, check_mode=False, diff=False, on="pve1", folder=REPOSITORY, request=None, **options):
        """Other keywords are the module's options. Relative sources start from `folder`."""
        node = self._lab[on]
        unpack_modules(node)
        as_from_yaml = json.loads(json.dumps({"containers": [200], **options}, default=os.fspath))
        action = make_action(node, name, as_from_yaml, check_mode, diff, request)
        self._started.append(Call(self._lab, node, action, folder))
        return self._started[-1]

    def __call__(self, name, /, **keywords):
        return self.start(name, **keywords).wait()

    def deploy_and_start(self, **options):
        """Calls pct_deploy and then, without waiting, pct_job."""
        self("pct_deploy", **options).passed()
        for_the_start = {name: value for name, value in options.items() if name not in ONLY_TO_DEPLOY}
        return self.start("pct_job", **{**for_the_start, "deployment": "current"})

    def close(self):
        for call in self._started:
            call.process.kill()
            call.process.join()
