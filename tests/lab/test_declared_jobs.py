"""With gpu_jobs, a run that names a job leaves the other declared jobs alone, also on a GPU that they share."""

import time

import pytest

from tests.lab.deploying import ByModules, exists
from tests.lab.harness import alive, train


class Declared:
    """The jobs train and serve, which run on GPU 0 of container 200 and were started before they were declared."""

    def __init__(self, lab, ansible, module, folder):
        self._lab, self._ansible, self._container = lab, ansible, lab["pve1"][200]
        self.project = ByModules(module, folder, devices=[0], scope="job")
        self.jobs = {}
        for name in ("train", "serve"):
            command = ["python3", "job.py", "--gpus", "0", "--tag", f"is-{name}"]
            self.project.redeploy(job_name=name, dest=f"/opt/{name}", command=command).passed()
            self.jobs[name] = {"gpu_deploy_dest": f"/opt/{name}", "gpu_job_command": command, "gpu_devices": [0]}

    def process(self, name):
        (found,) = [each for each in self._container.find(f"--tag is-{name}") if each.title.startswith("python")]
        return found

    def __call__(self, playbook, *arguments, **common):
        own = {"gpu_containers": [200], "gpu_deploy_src": ".", "gpu_job_settle": 0, "gpu_jobs": self.jobs, **common}
        self._lab.write_inventory(self._lab.folder / "inventory.yml", {"pve1": own})
        return self._ansible(playbook, *arguments, cwd=self.project.folder)


@pytest.fixture
def declared(lab, ansible, module, tmp_path):
    return Declared(lab, ansible, module, tmp_path)


def named(job):
    return "-e", f"gpu_job_name={job}"


def test_declaring_a_running_job_restarts_nothing(declared):
    before = declared.process("train"), declared.process("serve")

    redeploy = declared("redeploy.yml", *named("train")).passed()

    assert redeploy.container()["verdict"] == "up to date" and alive(*before) == [True, True]


def test_a_redeploy_refuses_a_stray_and_clears_it_from_its_own_gpus_if_told_to(declared, node):
    old, server = declared.process("train"), declared.process("serve")
    stray, elsewhere = train(node[200], "--gpus 0"), train(node[200], "--gpus 1")
    declared.project.edit(2)

    refused = declared("redeploy.yml", *named("train")).failed("memory_held")

    assert f"PID {stray.pid} " in refused.output and all(alive(old, stray, server, elsewhere))

    declared("redeploy.yml", *named("train"), "-e", "gpu_reset_scope=gpu").passed()

    assert alive(old, stray, server, elsewhere, declared.process("train")) == [False, False, True, True, True]


def test_a_job_moves_to_other_gpus_by_a_redeploy(declared, node):
    old, server = declared.process("train"), declared.process("serve")
    declared.jobs["train"]["gpu_devices"] = [1]

    declared("redeploy.yml", *named("train")).passed()

    assert alive(old, server) == [False, True] and node.used_mib()[:2] == [1024, 1024]


def test_a_reset_stops_only_the_job_that_it_names(declared, node):
    trainer, server, by_hand = declared.process("train"), declared.process("serve"), train(node[200], "--gpus 0")

    misspelt = declared("reset.yml", *named("trian")).failed("no_job")
    assert "(jobs: serve, train)" in misspelt.output and alive(trainer, server, by_hand) == [True, True, True]

    declared("reset.yml", *named("train")).passed()
    assert alive(trainer, server, by_hand) == [False, True, True]


def test_a_reset_without_a_name_sends_each_job_its_own_signal(declared, node):
    saver = "import signal, sys\nsignal.signal(signal.SIGUSR1, lambda *_: sys.exit(open('/tmp/saved', 'w').close()))\n"
    declared.project.write("model.py", f"{saver}VERSION = 2\n")
    declared.jobs["train"]["gpu_reset_signal"] = "USR1"
    declared.project.redeploy(command=declared.jobs["train"]["gpu_job_command"]).passed()

    reset = declared("reset.yml").passed()

    signals = {each["command"].rpartition("is-")[2]: each["signal"] for each in reset.container()["stopped"]}
    assert signals == {"train": "USR1", "serve": "TERM"} and exists(node[200], "/tmp/saved")
    assert not any(node.used_mib())


def test_a_hold_on_one_job_does_not_bind_the_other(declared):
    trainer, server = declared.process("train"), declared.process("serve")
    declared(
        "hold.yml", *named("train"), gpu_hold_for="1h", gpu_hold_reason="a long run", gpu_operator="day-shift"
    ).passed()

    declared("reset.yml", gpu_operator="night-shift").failed("held")
    declared("reset.yml", *named("serve"), gpu_operator="night-shift").passed()

    assert alive(trainer, server) == [True, False]


def test_the_watch_judges_each_job_by_its_own_limits(declared):
    declared.jobs["train"] |= {"gpu_watch_startup": 1, "gpu_watch_stall": 1, "gpu_watch_progress": "never printed"}
    time.sleep(1)

    both = declared("watch.yml").failed("job_stalled")
    server = declared("watch.yml", *named("serve")).passed()

    assert [each["job"] for each in both.failures] == ["train"]
    assert [job["name"] for job in server.container()["jobs"]] == ["serve"]


def test_a_release_is_pruned_although_another_job_runs_the_same_code(declared, node):
    first = node[200].run("readlink -e /opt/train/current").stdout.strip()
    for version in (2, 3):
        declared.project.edit(version)
        declared.project.redeploy(keep=2).passed()
    declared.project.deploy(keep=2).passed()

    assert not exists(node[200], first) and exists(node[200], first.replace("/train/", "/serve/"))
