"""A second site, for the releases that have watch.yml. As with the first, its settings cannot change.

200  serve  a service with a build and a probe, running, under a hold that was overridden once
201  train  crashed, after two restarts by watch.yml that got no further; the webhook has been told
201  eval   stopped by a reset; the webhook was down, and has yet to be told
202  tune   crashed once, and running since watch.yml resumed it
"""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from lab import wait_for
from tests.released import site

HOLDS = "var/lib/gpuops/.holds.json"
RESTARTS = 2
RUNNING = {200: "serve", 202: "tune"}


def job(vmid, name, device, **settings):
    code = {"src": "folder", "dest": f"/opt/train-{name}", "command": ["python3", "job.py"]}
    return {"vmid": vmid, "job_name": name, "devices": [device], "resume_args": ["--resume"], **code, **settings}


SERVE = job(
    200,
    "serve",
    0,
    service=True,
    probe="grep -q ^version /var/log/gpuops/serve/latest.log",
    build="echo 2 >weight",
    scope="job",
    user="trainer",
    env={"HUB": site.SECRET},
)
TRAIN = job(201, "train", 0)
EVAL = job(201, "eval", 1)
TUNE = job(202, "tune", 0, extra_args=["--fast"])
COMMON = {"gpu_operator": "earlier@site", "gpu_job_settle": 0, "gpu_job_ready": "^version"}
HOLD = {"gpu_operator": "night-shift", "gpu_devices": [0], "gpu_hold_for": "72h", "gpu_hold_reason": "final run"}
# Each run of train prints the same count, so none gets further.
WATCH = {
    "gpu_containers": [200, {"vmid": 201, "gpu_watch_progress": "version [0-9]+"}, 202],
    "gpu_watch_restarts": RESTARTS,
    "gpu_job_settle": 0,
}


class Webhook(HTTPServer):
    """Takes posts on the loopback while it is `up`. That of tests/lab comes with imports of the collection's code."""

    def __init__(self, state_file):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.state_file = state_file
        self.variables = {"gpu_watch_notify": self.url, "gpu_watch_state_file": str(state_file)}
        self.up = True
        self.posts = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def describe(self):
        return {"url": self.url, "state_file": self.state_file.read_text(), "posts": self.posts}

    def take_over(self, described):
        """Writes the state file of an earlier webhook. It goes by a digest of the URL, and the port is another now."""
        then, now = (hashlib.sha256(url.encode()).hexdigest()[:16] for url in (described["url"], self.url))
        assert then in described["state_file"]
        self.state_file.write_text(described["state_file"].replace(then, now))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.up:
            self.server.posts.append(body)
        self.send_response(200 if self.server.up else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


def crash(container, name):
    container.run(f"systemctl kill -s KILL gpuops-job-{name}")
    failed = f"systemctl is-failed gpuops-job-{name}"
    wait_for(lambda: container.run(failed, check=False).returncode == 0, what="the job to end")


def build(ansible, node, folder, webhook):
    """Brings the site about, with playbooks alone."""

    def redeploy(*jobs, **variables):
        ansible("redeploy.yml", cwd=folder, gpu_containers=jobs, **COMMON, **variables).passed()

    def watch():
        return ansible("watch.yml", gpu_operator="timer@site", **WATCH, **webhook.variables)

    site.write_sources(folder, 1)
    redeploy(SERVE, TRAIN, TUNE)
    ansible("hold.yml", gpu_containers=[200], **HOLD).passed()
    site.write_sources(folder, 2)
    redeploy(SERVE, TRAIN, TUNE, gpu_hold_override=True, gpu_job_resume=False)
    redeploy(EVAL)
    crash(node[202], "tune")
    for _restart in range(RESTARTS):
        crash(node[201], "train")
        watch().passed()
    crash(node[201], "train")
    watch().failed("job_crashed")
    ansible("reset.yml", gpu_containers=[201], gpu_devices=[1], gpu_operator="day-shift").passed()
    webhook.up = False
    watch().failed("job_crashed", "notify_failed")


def put_back(container, files):
    """As site.put_back. A hold gets its whole length from now, or it would have expired days after the capture."""
    if HOLDS in files:
        stored = json.loads(files[HOLDS]["text"])
        for hold in stored["holds"]:
            hold["until"] += int(time.time()) - hold["at"]
        files = {**files, HOLDS: {**files[HOLDS], "text": json.dumps(stored) + "\n"}}
    site.put_back(container, files, *filter(None, [RUNNING.get(container.vmid)]))
