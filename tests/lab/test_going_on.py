"""No start overwrites an earlier run's work unless it is told to begin afresh."""

import json
import shlex

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, LOG, ByModules, current, exists, releases
from tests.lab.harness import WORKLOADS
from tests.lab.watching import await_end

TRAIN = f"python3 {WORKLOADS}/resumable.py --checkpoint out/saved"
SAVED = f"{DEST}/shared/out/saved"
FAR = 50000
NO_SOURCE = dict.fromkeys(("src", "dest", "shared", "command"))


@pytest.fixture
def project(module, tmp_path):
    return ByModules(module, tmp_path, command=TRAIN, shared=["out"], resume_args="--resume", ready="^step")


@pytest.fixture
def container(node):
    return node[200]


@pytest.fixture
def play(lab, ansible, project):
    """Runs a playbook, with the project's settings in the inventory."""

    def run(playbook, *arguments):
        lab.write_inventory(
            lab.folder / "inventory.yml", {"pve1": {"gpu_containers": [{"vmid": 200, **project.options}]}}
        )
        return ansible(playbook, *arguments, cwd=project.folder)

    return run


def step(container):
    return json.loads(container.read(SAVED))["step"]


def trainer(container):
    (found,) = [each for each in container.find("resumable.py") if each.title.startswith("python")]
    return found


def train_far(project, container, **options):
    """Leaves a job running whose checkpoint is far ahead."""
    container.run(f"mkdir -p {DEST}/shared/out")
    container.write(SAVED, json.dumps({"step": FAR, "weight": 1}))
    project.redeploy(extra_args="--step-seconds 0.05 --resume", **options).passed()
    wait_for(lambda: step(container) > FAR)
    return trainer(container)


def test_a_redeploy_is_refused_before_the_stop_and_each_printed_command_does_what_it_says(project, container, play):
    old = train_far(project, container)
    project.write("README.md", "edited\n")

    going_on, afresh = play("redeploy.yml").failed("resume_unclear").failures[0]["commands"]

    assert old.alive() and releases(container) == [current(container)]
    play(*shlex.split(going_on)[1:]).passed()
    assert step(container) > FAR and trainer(container).command.endswith("--step-seconds 0.05 --resume")

    play("rollback.yml").failed("resume_unclear")
    project.write("README.md", "edited again\n")
    play(*shlex.split(afresh)[1:]).passed()
    assert trainer(container).command.endswith("out/saved")
    wait_for(lambda: step(container) < FAR)


@pytest.mark.parametrize(("failing", "kept"), [("exit 1", True), ("date >out/begun; exit 1", False)])
def test_going_on_after_a_failed_fresh_start_has_the_arguments_of_the_run_that_wrote_last(
    project, container, play, failing, kept
):
    train_far(project, container)
    play("redeploy.yml", "-e", json.dumps({"gpu_job_command": f'{failing}; : "$@"', "gpu_job_resume": False})).failed()

    project.redeploy(resume=True).passed()

    assert trainer(container).command.endswith("--step-seconds 0.05 --resume" if kept else "out/saved --resume")


@pytest.mark.parametrize(
    "where", ["out/saved", "out/.hidden/saved", "/srv/saved", "/usr/src/saved", "~/saved", "$OUT/saved", "saved"]
)
def test_without_resume_arguments_the_files_decide_whether_a_start_is_asked(project, container, where):
    container.run(f"mkdir -p {DEST}/shared/out/.hidden /usr/src /srv/named")
    command = TRAIN.replace("out/saved", where)
    project.options |= {"command": command, "resume_args": None, "public_env": {"OUT": "/srv/named"}}
    project.redeploy().passed()
    wait_for(lambda: container.read(LOG).count("step") > 1)

    refused = project.call("pct_deploy", mode={"state": "staged", "restart": "always"}, deployment="current")

    assert "/saved" in refused.failed("resume_unclear").failures[0]["seen"]
    project.edit(2)
    # A new release does not have what was written in the old one.
    assert [each["code"] for each in project.redeploy().failures] == ([] if where == "saved" else ["resume_unclear"])


def test_a_path_in_code_for_a_shell_is_searched_and_a_cache_is_not(project, container):
    command = "bash -c 'mkdir -p out/.cache $HF_HOME; date | tee out/.cache/x >$HF_HOME/x; {}'"
    project.options |= {"resume_args": None, "public_env": {"HF_HOME": "/srv/models"}}
    for version, saved in enumerate(("saved", "/srv/saved")):
        project.edit(version)
        project.redeploy(command=command.format(TRAIN.replace("out/saved", saved))).passed()
    wait_for(lambda: exists(container, "/srv/saved"))

    project.edit(3)
    refused = project.redeploy(command=command.format(TRAIN.replace("out/saved", saved))).failed("resume_unclear")

    assert refused.failures[0]["seen"].endswith("/srv/saved")


def test_a_first_start_and_a_service_are_never_asked(project, container):
    project.redeploy(resume=True).passed()
    assert "--resume" not in trainer(container).command

    project.edit(2)
    project.redeploy(resume=False, service=True, resume_args=[]).passed()
    project.edit(3)
    project.redeploy(service=True, resume_args=[]).passed()


@pytest.mark.parametrize("wrapper", ["bash -c '{}'", 'sh -c "cd . && {}"', '{} "$@" 2>&1 | tee /tmp/log'])
def test_a_restart_keeps_the_runs_arguments_and_resumes_through_a_shell(project, container, wrapper):
    project.options["command"] = wrapper.format(TRAIN)
    old = train_far(project, container)

    project.restart()

    assert not old.alive() and trainer(container).command.endswith("--step-seconds 0.05 --resume")


def test_resume_arguments_that_would_be_lost_are_refused(project):
    project.write("train.sh", f"#!/bin/sh\n{TRAIN}\n", 0o755)

    for command in ("./train.sh", f"{TRAIN} | tee log"):
        assert '"$@"' in project.redeploy(command=command).failed("bad_input").failures[0]["advice"]


def test_no_change_leaves_a_running_job_alone_and_a_finished_one_unless_it_is_to_begin_afresh(project, container):
    old = train_far(project, container)
    for resume in (None, True, False):
        assert not project.redeploy(resume=resume).passed().changed and old.alive()

    project.options["command"] = f"{TRAIN} --steps 5"
    project.redeploy(resume=False).passed()
    await_end(container)
    log = container.run(f"readlink {LOG}").stdout
    for resume, is_done_again in ((None, False), (True, False), (False, True)):
        project.redeploy(resume=resume).passed()
        assert (container.run(f"readlink {LOG}").stdout != log) == is_done_again


def test_the_check_and_the_smoke_test_read_the_shared_paths_and_change_nothing(module, both, tmp_path):
    for container in both:
        project = ByModules(module, tmp_path, vmid=container.vmid, shared=["out"], user="trainer", resume=True)
        project.redeploy().passed()
        container.run(f"echo precious >{SAVED}", user="trainer")
        trial = "grep -q precious out/saved && echo spoilt >out/saved && touch out/new"

        project.redeploy(check=trial, smoke=trial).passed()

        assert container.read(SAVED) == "precious\n" and not exists(container, f"{DEST}/shared/out/new")


def test_where_no_overlay_may_be_mounted_the_check_gets_empty_shared_paths(project, container):
    train_far(project, container)
    refusing = '#!/bin/sh\n[ "$2" != overlay ] && exec /usr/bin/mount "$@"\n'
    container.run("mkdir -p /usr/local/sbin")
    container.write("/usr/local/sbin/mount", refusing, 0o755)

    project.deploy(check="test ! -e out/saved && echo spoilt | tee out/saved out/new").passed()

    assert step(container) > FAR and not exists(container, f"{DEST}/shared/out/new")


def test_an_automatic_rollback_does_not_go_on_from_what_the_failed_start_wrote(project, container, play):
    train_far(project, container)
    project.options["command"] = """echo '{"step": 1, "weight": 0}' >out/saved; false "$@\""""

    failed = play("redeploy.yml", "-e", "gpu_rollback_auto=true gpu_job_resume=true")

    failed.failed("job_exited", "resume_unclear")
    assert not container.find("resumable.py") and SAVED in failed.output


@pytest.mark.parametrize("how", ["gpu_job_resume=true", "gpu_job_extra_args=--resume"])
def test_a_resume_that_misses_its_checkpoint_prints_the_command_that_brings_it_along(project, container, play, how):
    project.options |= {"shared": [], **({"resume_args": None} if "extra" in how else {})}
    project.write("out/.keep", "")
    project.redeploy().passed()
    wait_for(lambda: container.read(LOG).count("step") > 1)
    project.edit(2)

    (failure,) = play("redeploy.yml", "-e", how).failed("job_exited").failures

    assert "Add out to gpu_deploy_shared" in failure["advice"]
    container.node.run(failure["commands"][0])
    project.options["shared"] = ["out"]
    play("redeploy.yml", "-e", how, "-e", "gpu_job_resume=true").passed()
    assert "resuming after" in container.read(LOG)


def test_a_rollback_to_a_revision_prefers_the_deployment_that_was_proved(project, container):
    project.options["resume"] = True
    revision = project.commit()
    project.redeploy().passed()
    project.write("notes", "not committed")
    project.deploy(command="false").passed()
    project.call("pct_gpu_reset", **dict.fromkeys(project.options)).passed()
    project.call("pct_job", deployment="current", **NO_SOURCE).failed("job_exited")

    assert project.deploy(deployment=revision, **NO_SOURCE).passed().container()["deployment"]["number"] == 1


def test_the_files_of_a_removed_job_are_still_its_work(project, container, module):
    train_far(project, container)
    module("pct_gpu_reset").passed()
    module("pct_remove", job_name="train").passed()

    project.redeploy().failed("resume_unclear")

    project.redeploy(resume=True).passed()
    assert step(container) > FAR and trainer(container).command.endswith("--resume")


def test_the_watch_asks_too_and_never_calls_a_fresh_start_resumed(project, container, play):
    project.options["resume_args"] = None
    project.redeploy().passed()
    wait_for(lambda: container.read(LOG).count("step") > 1)
    container.run("systemctl kill -s KILL gpuops-job-train")
    await_end(container)

    asked = play("watch.yml", "-e", "gpu_watch_restarts=1").failed("job_crashed", "resume_unclear")

    assert [len(each.get("commands", ())) for each in asked.failures] == [0, 2]
    afresh = play("watch.yml", "-e", "gpu_watch_restarts=1 gpu_job_resume=false").passed()
    assert afresh.container()["verdict"] == "restarted"


def test_the_watch_goes_on_although_the_inventory_lets_a_redeploy_begin_afresh(project, container, play):
    train_far(project, container)
    project.options["resume"] = False
    container.run("systemctl kill -s KILL gpuops-job-train")
    await_end(container)

    watched = play("watch.yml", "-e", "gpu_watch_restarts=1").passed()

    assert watched.container()["verdict"] == "resumed"
    assert step(container) > FAR and trainer(container).command.endswith("--resume")

    container.run("systemctl kill -s KILL gpuops-job-train")
    await_end(container)
    typed = '{"gpu_jobs": {"train": {}}, "gpu_watch_restarts": 5, "gpu_job_resume": false}'
    assert play("watch.yml", "-e", typed).passed().container()["verdict"] == "restarted"


def test_a_syntax_error_stops_nothing(project, container):
    old = train_far(project, container)
    project.write("package/loss.py", "def loss(:\n")

    refused = project.redeploy(resume=True).failed("check_failed")

    assert "package/loss.py, line 1" in refused.failures[0]["seen"] and old.alive()
