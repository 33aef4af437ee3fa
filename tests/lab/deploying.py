"""A user's project to deploy, and ways to look at what became of it in a container."""

import json
import shlex
import subprocess
import uuid

from ansible_collections.gpuops.proxmox.plugins.module_utils._core.request import PHASES, Request

from lab import wait_for

DEST = "/opt/train"
STATE = "/var/lib/gpuops/train"
LOG = "/var/log/gpuops/train/latest.log"
UNIT = "gpuops-job-train.service"

# Says who it is and how it was started, then trains. What follows "--" is only reported.
JOB = """\
import json, os, runpy, sys
from model import VERSION
print(json.dumps({"version": VERSION, "argv": sys.argv[1:], "cwd": os.getcwd(), "uid": os.getuid()}))
sys.argv = sys.argv[: (sys.argv + ["--"]).index("--")]
sys.path.insert(0, "/lab/workloads")
runpy.run_path("/lab/workloads/train.py", run_name="__main__")
"""


class Project:
    """A folder with job.py and model.py. Its playbooks run from there, as from the user's own repository."""

    def __init__(self, ansible, folder, **variables):
        self._ansible = ansible
        self.folder = folder / "project"
        self.variables = {"gpu_job_command": ["python3", "job.py"], "gpu_job_settle": 0, **variables}
        self.write("job.py", JOB)
        self.edit(1)

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def edit(self, version):
        self.write("model.py", f"VERSION = {version}\n")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self):
        self.git("init")
        self.git("add", "-A")
        self.git("commit", "--no-gpg-sign", "-m", "Work")
        return self.git("rev-parse", "HEAD")

    def start(self, playbook, *arguments, **variables):
        return self._ansible.start(playbook, *arguments, cwd=self.folder, **{**self.variables, **variables})

    def __call__(self, playbook, *arguments, **variables):
        return self.start(playbook, *arguments, **variables).wait()


def as_release(ansible, folder, **variables):
    return Project(ansible, folder, **{"gpu_deploy_src": ".", "gpu_deploy_dest": DEST, **variables})


class ByModules(Project):
    """The same project, deployed to one container by the modules alone. Keywords are their options."""

    def __init__(self, module, folder, vmid=200, **options):
        super().__init__(None, folder)
        self._module, self._vmid = module, vmid
        self.options = {"src": ".", "dest": DEST, "command": ["python3", "job.py"], "job_settle": 0, **options}

    def call(self, name, check_mode=False, mode=None, **options):
        entry = {"vmid": self._vmid, **self.options, **options}
        return self._module(name, folder=self.folder, containers=[entry], check_mode=check_mode, **(mode or {}))

    def deploy(self, **options):
        return self.call("pct_deploy", **options)

    def redeploy(self, restart="changed", **options):
        """The steps of redeploy.yml. Returns the first, after which the old job is still alive."""
        purpose = "redeploy" if restart == "changed" else "restart"
        mode = {"state": "staged", "restart": restart}
        staged = self.call("pct_deploy", mode=mode, **options)
        if staged.failures:
            return staged
        found = staged.container(self._vmid)
        phases = PHASES if found["needs_restart"] else PHASES[2:]
        request = Request(uuid.uuid4().hex, purpose, phases, staged=found["staged"])
        self.call("pct_job", mode={"request": request}, **options).passed()
        return staged

    def restart(self, **options):
        return self.redeploy("always", deployment="current", **options).passed()


def single_files(folder):
    return [{"src": name, "dest": f"{folder}/{name}"} for name in ("job.py", "model.py")]


def each_its_own(*overrides):
    """gpu_containers for 200, 201 and 202, each with its own settings."""
    return [{"vmid": vmid, **own} for vmid, own in enumerate(overrides, 200)]


def jobs(container):
    return [each for each in container.find("job.py") if each.title.startswith("python")]


def the_job(container):
    (job,) = jobs(container)
    return job


def started_as(container, log=LOG):
    return json.loads(wait_for(lambda: container.read(log)).split("\n")[0])


def listing(container, folder):
    return sorted(container.run(f"ls -A {shlex.quote(folder)}", check=False).stdout.splitlines())


def exists(container, path):
    return container.run(f"test -e {shlex.quote(path)}", check=False).returncode == 0


def current(container):
    return container.run(f"readlink -e {DEST}/current").stdout.strip()


def releases(container):
    return [f"{DEST}/releases/{name}" for name in listing(container, f"{DEST}/releases")]


def pushes(node):
    return sum(call[0] == "push" for call in node.pct_calls())


def leftovers(node, *containers):
    names = "-name '*.new' -o -name '*.gpuops-new' -o -name incoming -o -name staged -o -name '*.tar' -o -name check.sh"
    found = [each.run(f"find /opt /root /srv /var/lib/gpuops {names}", check=False).stdout for each in containers]
    return listing(node, "/var/tmp") + "".join(found).splitlines()


def seen(play, vmid):
    return " ".join(each["seen"] for each in play.failures if each["vmid"] == vmid)


def notes(play, vmid=200):
    return " ".join(play.container(vmid)["notes"])
