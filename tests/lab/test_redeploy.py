"""redeploy.yml: when it acts, what it refuses while the old run is alive, and whom it leaves alone."""

import json

import pytest

from tests.lab.deploying import (
    DEST,
    LOG,
    Project,
    as_release,
    current,
    each_its_own,
    exists,
    jobs,
    leftovers,
    listing,
    pushes,
    releases,
    seen,
    single_files,
    started_as,
    the_job,
)
from tests.lab.harness import TRAIN, alive, start, train


def test_nothing_changes_only_if_the_running_job_is_the_same(ansible, node, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_reset_grace=0.2)
    stuck = [train(each, "--gpus all --workers 2 --ignore-term") for each in both]

    play = project("redeploy.yml", gpu_reset_scope="gpu").passed()

    assert alive(*stuck) == [False, False]
    assert all(play.container(each.vmid)["stopped"] for each in both)
    assert node.used_mib() == [1024, 0, 1024, 0]
    assert [play.container(each.vmid)["job"] for each in both] == ["running"] * 2
    for container in both:
        assert started_as(container) == {"version": 1, "argv": [], "cwd": current(container), "uid": 0}

    def redeploy(*overrides):
        """Which of the jobs it replaced."""
        before = [the_job(each) for each in both]
        play = project("redeploy.yml", gpu_containers=each_its_own(*overrides)).passed()
        replaced = [the_job(each) != job for each, job in zip(both, before)]
        assert play.changed == any(replaced)
        return replaced

    assert redeploy({}, {}) == [False, False]
    assert pushes(node) == 2
    faster = {"gpu_job_command": ["python3", "job.py", "--", "--lr", "0.1"]}
    assert redeploy(faster, {}) == [True, False]
    assert started_as(both[0])["argv"] == ["--", "--lr", "0.1"]
    settings = ({**faster, "gpu_job_env": {"SEED": 1}}, {"gpu_job_user": "trainer"})
    assert redeploy(*settings) == [True, True]
    assert started_as(both[1])["uid"] == 1000

    project.edit(2)
    project("deploy.yml", gpu_containers=each_its_own(*settings)).passed()

    for container in both:
        assert container.read(f"/proc/{the_job(container).pid}/cwd/model.py") == "VERSION = 1\n"
    assert redeploy(*settings) == [True, True]
    assert [started_as(each)["version"] for each in both] == [2, 2]
    logs = [name for name in listing(both[0], "/var/log/gpuops/train") if name.endswith(".log")]
    assert len(logs) == 4 + 1, "every run's log, and the link"


def test_single_files_are_replaced_only_after_the_old_run_has_saved(ansible, both, tmp_path):
    saving = "python3 job.py --workers 2 --checkpoint /root/saved --checkpoint-seconds 0.5"
    project = Project(ansible, tmp_path, gpu_deploy_files=single_files("/root"), gpu_job_ready="^step")
    project.variables["gpu_containers"] = each_its_own(
        {"gpu_job_command": f"echo {{}}; {saving}; echo over"}, {"gpu_job_command": f"{saving} 2>&1 | tee out"}
    )
    project("redeploy.yml").passed()
    project.edit(2)

    project("redeploy.yml", gpu_job_resume=True).passed()

    for container in both:
        assert json.loads(container.read("/root/saved")) == {"workers": 2, "workers_alive": 2}
        # The rename is the last thing to change the file's ctime.
        saved, placed = map(float, container.run("stat -c %.9Z /root/saved /root/model.py").stdout.split())
        assert saved < placed
        assert '"version": 2' in container.read(LOG)


def test_a_failed_check_stops_and_switches_nothing(ansible, node, both, tmp_path):
    project = Project(ansible, tmp_path, gpu_deploy_check=["python3", "-c", "import model"])
    kinds = ({"gpu_deploy_src": ".", "gpu_deploy_dest": DEST}, {"gpu_deploy_files": single_files("/root")})
    project("redeploy.yml", gpu_containers=each_its_own(*kinds)).passed()
    old, first = [the_job(each) for each in both], current(both[0])
    project.edit("1 / 0")

    play = project("redeploy.yml", gpu_containers=each_its_own(*kinds)).failed("check_failed")

    assert [play.container(each.vmid)["log"]["traceback"][-1] for each in both] == [
        "ZeroDivisionError: division by zero"
    ] * 2

    project.edit(2)
    hanging = {**kinds[1], "gpu_deploy_check": "sleep 601 & sleep 602", "gpu_deploy_check_timeout": 0.5}
    play = project("redeploy.yml", gpu_containers=each_its_own(kinds[0], hanging)).failed("check_failed")

    assert "did not end within 0.5 s" in seen(play, 201) and not both[1].find("sleep 60")
    assert alive(*old) == [True, True]
    assert releases(both[0]) == [current(both[0])] == [first]
    assert both[1].read("/root/model.py") == "VERSION = 1\n"
    assert leftovers(node, *both) == []


def _refused(project, containers, overrides, codes):
    old = [train(each, "--tag precious") for each in containers]

    play = project("redeploy.yml", gpu_containers=each_its_own(*overrides), gpu_reset_scope="gpu").failed()

    assert [play.codes(each.vmid) for each in containers] == [{code} for code in codes], play.output
    assert all(alive(*old))
    assert not any(exists(each, f"{DEST}/current") or releases(each) for each in containers)
    return play


@pytest.mark.parametrize(
    "cases",
    [
        [
            ("unknown_user", {"gpu_job_user": "nobody-here"}),
            ("write_failed", {"files": [{"src": "job.py", "dest": "/root"}]}),
        ],
        [
            ("missing_program", {"gpu_job_command": "python2.1 job.py"}),
            ("missing_program", {"gpu_job_venv": "/opt/no-venv"}),
            ("bad_input", {"gpu_job_command": "nohup python3 job.py >log 2>&1 &"}),
        ],
        [
            ("missing_program", {"gpu_job_chdir": "nowhere"}),
            ("missing_program", {"gpu_job_smoke": ["python3", "typo.py"]}),
            ("missing_program", {"user": "trainer", "command": "python3 /root/job.py", "files": single_files("/root")}),
        ],
    ],
    ids=["user-and-dest", "programs", "paths"],
)
def test_what_cannot_start_is_refused_while_the_old_run_lives(ansible, node, tmp_path, cases):
    codes, overrides = zip(*cases)
    _refused(as_release(ansible, tmp_path), [node[200], node[201], node[202]][: len(cases)], overrides, codes)


def test_a_log_that_cannot_be_written_is_refused(ansible, both, tmp_path):
    both[0].run("mkdir /var/log/gpuops; mount -t tmpfs -o size=4k tmpfs /var/log/gpuops; echo >/var/log/gpuops/full")
    both[1].run("mkdir /var/log/gpuops; mount -t tmpfs -o ro tmpfs /var/log/gpuops")
    _refused(as_release(ansible, tmp_path), both, [{}, {}], ["write_failed"] * 2)


def test_memory_that_a_reset_would_not_free_is_refused(ansible, node, both, tmp_path):
    neighbour = train(node[202])
    overrides = [{}, {"gpu_reset_protect": "precious"}]
    play = _refused(as_release(ansible, tmp_path), both, overrides, ["foreign_holder", "protected_holder"])
    assert neighbour.alive() and "in container 202" in seen(play, 200)


def test_a_broken_gpu_or_a_lack_of_systemd_is_refused(ansible, node, both, tmp_path):
    node.fault(200, values={1: {"remapped_rows.failure": "Yes"}})
    project = as_release(ansible, tmp_path)
    _refused(project, both[:1], [{}], ["gpu_unhealthy"])
    node.clear_faults()
    both[1].run("mv /run/systemd/system /run/systemd/hidden")
    _refused(project, both, [{"gpu_job_gpus": 3}, {}], ["bad_input", "no_systemd"])


def test_containers_that_share_a_gpu_restart_together(ansible, node, tmp_path):
    everyone = [node[200], node[201], node[202]]
    project = as_release(ansible, tmp_path, gpu_job_command="python3 job.py --gpus all")
    project("redeploy.yml", gpu_containers=each_its_own({}, {}, {})).passed()
    old = [the_job(each) for each in everyone]

    project("redeploy.yml", gpu_containers=each_its_own({}, {}, {"gpu_job_env": {"SEED": 2}})).passed()

    assert alive(*old) == [False, True, False]
    assert node.used_mib() == [1024, 2048, 1024, 1024]


def test_colleagues_in_one_container_keep_to_their_gpus(ansible, node, tmp_path):
    container = node[201]
    project = as_release(ansible, tmp_path, gpu_containers=[201])
    ann = {"gpu_job_name": "ann", "gpu_deploy_dest": "/opt/ann", "gpu_devices": [0]}
    bob = {"gpu_job_name": "bob", "gpu_deploy_dest": "/opt/bob", "gpu_devices": [1]}
    slow = "until [ -e /root/loaded ]; do sleep 0.1; done; exec python3 job.py --tag ann"
    loading = project.start("redeploy.yml", **ann, gpu_job_command=slow)
    start(container, "sh -c 'until [ -e /var/log/gpuops/ann/latest.log ]; do sleep 0.1; done; echo ready'")

    project("redeploy.yml", **bob).passed()

    bobs = the_job(container)
    assert node.used_mib() == [0, 0, 0, 1024]
    assert "\0CUDA_VISIBLE_DEVICES=1\0" in "\0" + container.read(f"/proc/{bobs.pid}/environ")
    container.write("/root/loaded", "")
    loading.passed()
    (anns,) = set(jobs(container)) - {bobs}

    ansible("restart.yml", gpu_containers=[201], gpu_job_name="bob").passed()

    assert alive(anns, bobs) == [True, False]
    assert node.used_mib() == [0, 0, 1024, 1024]

    running = jobs(container)
    project("redeploy.yml", **{**ann, "gpu_devices": [1]}, gpu_job_command=f"python3 {TRAIN}").failed("memory_held")

    assert alive(*running) == [True, True]
