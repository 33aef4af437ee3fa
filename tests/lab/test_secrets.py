"""Secrets stay on the controller, and those that are sent on purpose are masked on every path."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lab import wait_for
from lab.common import REPOSITORY
from tests.lab.deploying import DEST, JOB, STATE, ByModules, as_release, exists, seen, the_job
from tests.lab.harness import TRAIN

LICENCE = "Zq8r correct horse Zq8r battery Zq8r staple"
PEM = "-----BEGIN KEY-----\nZq8rMIIEvQIBADANBgkq\n-----END KEY-----\n"
# The value is long and comes late, so that messages cut it in two.
SHOWS_IT = {"command": f'python3 {TRAIN} --tag "padding $LICENCE"', "env": {"LICENCE": LICENCE}, "job_settle": 0}


def test_a_command_line_is_masked_by_those_who_were_not_given_the_value(ansible, module, node):
    module("pct_job", job_name="colleague", **SHOWS_IT).passed()

    verify = ansible("verify.yml", "-vvv", gpu_only=200).failed("memory_held")
    reset = module("pct_gpu_reset").passed()

    for text in (verify.output, *(path.read_text() for path in verify.reports.iterdir()), reset.output):
        assert "padding ***" in text.replace("\\", "") and "Zq8r" not in text
    assert "train.py" in node.journal() and "Zq8r" not in node.journal()


@pytest.mark.parametrize("damage", ["truncate -s -30", 'sed -i \'s/"format": 1/"format": 9/\''])
def test_a_damaged_record_neither_blocks_a_reset_nor_uncovers_a_value(module, node, damage):
    module("pct_job", **SHOWS_IT).passed()
    node[200].run(f"{damage} {STATE}/history.json; head -c 999 /dev/urandom >{STATE}/run.json")

    reset = module("pct_gpu_reset").passed()

    assert not node[200].find("train.py") and "padding ***" in reset.output
    assert "Zq8r" not in reset.output + node.journal()


def test_the_job_of_a_neighbour_that_shares_the_gpu_is_masked(module, node):
    module("pct_job", containers=[202], **SHOWS_IT).passed()

    reset = module("pct_gpu_reset").failed("foreign_holder")

    assert "padding ***" in seen(reset, 200) and "Zq8r" not in reset.output


def test_a_value_that_the_job_prints_escaped_is_masked(module, node):
    code = (
        "import json, os, shlex, urllib.parse\n"
        "for escape in repr, json.dumps, urllib.parse.quote_plus, shlex.quote: print(escape(os.environ['PEM']))\n"
        "raise ValueError({'pem': os.environ['PEM']})"
    )
    start = module("pct_job", command=["python3", "-c", code], env={"PEM": PEM}).failed("job_exited")
    status = module("pct_gpu_info", jobs=True)

    for call in (start, status):
        assert "ValueError: {'pem': '***" in call.output and "Zq8r" not in call.output


def test_names_stay_whole_though_a_variable_repeats_them(module, node):
    env = {"RUN_NAME": "llama-finetune", "HOST": "neighbour", "OWNER": "night-shift"}
    options = {"containers": [202], "job_name": "llama-finetune", "operator": "night-shift", "job_settle": 0}
    module("pct_job", command=["python3", TRAIN], env=env, **options).passed()

    container = module("pct_gpu_info", containers=[202], jobs=True).passed().container(202)

    [job] = container["jobs"]
    assert (container["name"], job["started"]["by"]) == ("neighbour", "night-shift")
    assert job["log"]["path"].startswith("/var/log/gpuops/llama-finetune/")


def test_the_values_of_a_shipped_env_file_are_masked_from_the_check_on(module, tmp_path):
    project = ByModules(module, tmp_path)
    lines = ["export ONE=Zq8r-one-value # a remark", "TWO='Zq8r two#value'", 'THREE="Zq8r-three\\"value"', "STEPS=1000"]
    project.write("conf/prod.env", "\n".join(lines))

    call = project.deploy(check='. conf/prod.env; echo "<$ONE|$TWO|$THREE|$STEPS>"; false').failed("check_failed")

    assert "<***|***|***|1000>" in call.output and "Zq8r" not in call.output


@pytest.fixture
def webhook():
    """A server on loopback, and the bodies that were posted to it."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()


# Each secret begins with HOME, or with SENT if it is meant to reach the job.
HOME, SENT = "Zq8rHome", "Zq8rSent"
OWN_PLAY = """\
- hosts: pve1
  gather_facts: false
  vars_files: ["settings/{{ inventory_hostname }}.yml"]
  pre_tasks:
    - ansible.builtin.include_vars: {file: included.yml}
      no_log: true
  roles: [site, gpuops.proxmox.gpu_redeploy]
  vars: {in_the_play: Zq8rHome-play}
"""
CRASH = """\
import os, threading, time
def crash():
    while not os.path.exists("out/crash"):
        time.sleep(0.1)
    print("ValueError: refused", os.environ["HUB"], open(".env").read().split("=")[1], flush=True)
    os._exit(3)
threading.Thread(target=crash, daemon=True).start()
"""


def write_project_with_secrets(project, lab, url):
    own = {**lab.connection_vars("pve1"), "ansible_become_password": f"{HOME}-inventory", "gpu_containers": [200]}
    other = {
        "ansible_ssh_private_key_file": "keys/pve2",
        "ansible_ssh_common_args": "-o ProxyCommand='ssh -i keys/jump'",
    }
    job = {
        "gpu_watch_notify": f"{url}/{HOME}-webhook",
        "gpu_watch_state_file": "watch-state",
        "gpu_job_env": {"HUB": f"{SENT}-variable"},
        "gpu_job_user": "trainer",
        "gpu_deploy_shared": ["out", ".env"],
        "gpu_deploy_files": [{"src": ".env", "dest": f"{DEST}/shared/.env"}],
        "looked_up": "{{ lookup('ansible.builtin.file', playbook_dir + '/keys/looked-up') }}",
    }
    config = (REPOSITORY / "ansible.cfg").read_text().replace("= collections:", f"= {REPOSITORY}/collections:")
    files = {
        "ansible.cfg": f"{config}\n[galaxy_server.own]\ntoken = {HOME}-config\n",
        "hosts.yml": json.dumps({"all": {"hosts": {"pve1": own, "pve2": other}}}),
        "group_vars/all/job.yml": json.dumps(job),
        "site.yml": "- ansible.builtin.import_playbook: own.yml\n",
        "own.yml": OWN_PLAY,
        ".gitignore": "ignored.txt\n",
        ".env": f"API={SENT}-file\n",
        "job.py": CRASH + JOB,
        "configs/model.yml": "layers: 2\n",
    }
    variables = "host_vars/pve2.yml linked.yml extra.yml settings/pve1.yml settings/pve2.yml vars/included.yml"
    variables += " roles/site/defaults/main.yml roles/site/vars/main.yml"
    passwords = "keys/pve2 keys/jump keys/looked-up vault-password become-password ignored.txt"
    files |= {name: f"secret_{number}: {HOME}-{name}\n" for number, name in enumerate(variables.split())}
    files |= {name: f"{HOME}-{name}\n" for name in passwords.split()}
    for name, text in files.items():
        project.write(name, text)
    (project.folder / "host_vars/pve1.yml").symlink_to("../linked.yml")


def files_with(machine, text, **options):
    command = f"grep -rlsF -D skip {text} /opt /srv /root /home /etc /tmp /var/tmp /var/lib/gpuops /var/log /run"
    return set(machine.run(command, check=False, **options).stdout.split())


def test_each_secret_of_a_project_is_only_where_it_was_sent_on_purpose(ansible, lab, node, tmp_path, webhook):
    container, (url, posts), project = node[200], webhook, as_release(ansible, tmp_path)
    write_project_with_secrets(project, lab, url)
    arguments = ["-vvv", "-i", "hosts.yml", "-l", "pve1", "-e", "@extra.yml", "-e", "gpu_report_dir=reports"]
    arguments += ["--vault-password-file=vault-password", "--become-password-file=become-password"]

    def play(name, **variables):
        return project(name, *arguments, env={"ANSIBLE_CONFIG": str(project.folder / "ansible.cfg")}, **variables)

    plays = [play(project.folder / "site.yml").passed()]
    job = the_job(container)
    shipped = container.run(f"cd {DEST}/current; find . -type f ! -name '*.pyc' | sort").stdout.split()
    assert shipped == ["./.gitignore", "./configs/model.yml", "./job.py", "./model.py"]

    project.write("host_vars/pve2.yml", f"edited: {HOME}-edited\n")
    plays.append(play(project.folder / "site.yml").passed())
    assert job.alive(), "neither an edit of the inventory nor a report restarts the job"

    container.run(f"touch {DEST}/shared/out/crash")
    wait_for(lambda: exists(container, f"{STATE}/job.exit"))
    plays += [play("watch.yml").failed(), play("logs.yml", gpu_logs_dest="logs").passed()]
    plays.append(play("fetch.yml", gpu_fetch_paths=["**"]).passed())

    assert files_with(container, HOME) == files_with(container, "Zq8r", user="nobody") == set()
    holders = files_with(container, SENT)
    assert {path for path in holders if not path.startswith((STATE, "/var/log/gpuops/"))} == {f"{DEST}/shared/.env"}
    assert files_with(node, "Zq8r") == set() and "Zq8r" not in node.journal()
    assert "refused *** ***" in plays[2].output and posts and "Zq8r" not in "".join(posts)
    assert [line for each in plays for line in each.output.splitlines() if "Zq8r" in line] == []
    saved = subprocess.run(["grep", "-rl", "Zq8r", "reports", "logs", "results", "watch-state"], cwd=project.folder)
    assert saved.returncode == 1 and any(project.folder.glob("results/**/crash"))
    assert {path.stat().st_mode & 0o777 for path in (project.folder / "reports").iterdir()} == {0o600}
