"""Jobs to watch, a webhook to tell, and a pass of watch.yml at the price of its module calls."""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from ansible_collections.gpuops.proxmox.plugins.module_utils._core.request import Request
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._watch.decide import decide

from lab import wait_for
from tests.lab.harness import WORKLOADS

RESUMABLE = f"{WORKLOADS}/resumable.py"
STEPS = "step [0-9]+"


def job_options(container, *arguments, name="train"):
    """Options of pct_job for a resumable job that fails once `trip` is called."""
    files = ["--checkpoint", f"/tmp/{name}.json", "--when", f"/tmp/{name}.trip"]
    command = [container.python, RESUMABLE, *files, *arguments]
    return {"job_name": name, "command": command, "resume_args": ["--resume"], "ready": "^step", "job_settle": 0}


def start_job(module, container, *arguments, name="train", **options):
    options = {**job_options(container, *arguments, name=name), **options}
    return module("pct_job", containers=[container.vmid], state="started", **options).passed()


def in_script(container, line, *arguments):
    """Options for a job that is this line of a script, in which JOB stands for the resumable job."""
    job = f'{shlex.join(job_options(container, *arguments)["command"])} "$@"'
    container.write("/root/run.sh", f"#!/bin/bash\n{line.replace('JOB', job)}\n", 0o755)
    return {"command": ["/root/run.sh"]}


def log_path(name="train"):
    return f"/var/log/gpuops/{name}/latest.log"


def trip(container, name="train"):
    container.run(f": >/tmp/{name}.trip")
    wait_for(lambda: container.run(f"test -e /tmp/{name}.trip", check=False).returncode, what="the job to fail")


def await_end(container, name="train"):
    active = f"systemctl show -p ActiveState --value gpuops-job-{name}"
    wait_for(lambda: container.run(active).stdout.strip() in ("inactive", "failed"), what="the job to end")


def crash(container):
    container.run("systemctl kill -s KILL gpuops-job-train")
    await_end(container)


def age_log(container, seconds=3600, name="train"):
    """Makes a hung job look as it would after that long."""
    container.run(f"touch -d '-{seconds} seconds' {log_path(name)}")


def look(module, vmid=200, **options):
    """How pct_watch sees a container's only job."""
    [job] = module("pct_watch", containers=[vmid], **options).passed().container(vmid)["jobs"]
    return job


def await_state(module, state, vmid=200, **options):
    def reached():
        job = look(module, vmid, **options)
        return job if job["state"] == state else None

    return wait_for(reached, 60, f"the state {state}")


def plan(module, **options):
    """What a pass decides for the node."""
    return decide({"pve1": module("pct_watch", **options).passed().result["containers"]})["pve1"]


def carry_out(module, resume, phases=("stop", "verify", "launch", "prove"), token="pass"):
    """Has the node do these phases of a resume that a pass has decided on."""
    request = Request(
        token, "resume", phases, "stop" not in phases, resumes=resume.run, beside_others=resume.beside_others
    )
    entry = {"vmid": resume.vmid, "job_name": resume.job, "grace": 2, "job_settle": 0}
    return module("pct_job", containers=[entry], request=request)


def stop(module, resume, token="pass"):
    return carry_out(module, resume, ("stop", "verify"), token)


def start_again(module, resume, token="pass"):
    return carry_out(module, resume, ("launch", "prove"), token)


def resume(module, **options):
    """A pass that must resume exactly one job."""
    decision = plan(module, **options)
    assert len(decision.resumes) == 1, decision.failures
    return carry_out(module, decision.resumes[0])


class Webhook(HTTPServer):
    """Takes posts on the loopback, and answers with `status`."""

    SECRET = "T0KEN/of/the-hook"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.SECRET}"
        self.status = 200
        self.posts = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def states(self):
        return [event["state"] for post in self.posts for event in post["events"]]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.posts.append(body)
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
