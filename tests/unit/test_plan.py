import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.policy import Policy
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.process import UnitName
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.units import Unit
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.order import due_for_term
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.plan import Earlier, make_plan

from tests.unit.tables import INIT, VMID, process

JOB = "python3 train.py"


def plan(*table, units=None, earlier=None, **policy):
    return make_plan([INIT, *table], Policy(VMID, **policy), units or {}, earlier)


def pids(victims):
    return [victim.process.ct_pid for victim in victims]


@pytest.mark.parametrize(
    "parent",
    [
        process(2, 1, "-bash", has_terminal=True),
        process(2, 1, "bash --init-file /home/me/.vscode/shell.sh", has_terminal=True),
        process(2, 1, "tmux new python3 train.py"),
        process(2, 1, "sshd: root@notty", exe="sshd"),
        process(2, 1, "python3 /opt/venv/bin/jupyter-lab"),
        process(2, 1, "python3 -m jupyterlab"),
        process(2, 1, "python3 -Xfrozen_modules=off -m ipykernel_launcher -f k.json"),
        process(2, 1, "python3", has_terminal=True),
        process(2, 1, "python3 /usr/bin/supervisord -n"),
        process(2, 1, "python3 -m supervisor.supervisord -n"),
        process(2, 1, "python3 -m circus.circusd circus.ini"),
        process(2, 1, "cron -f"),
        process(2, 1, "python3 /usr/bin/xonsh", has_terminal=True),
        process(2, 1, "python3 /opt/venv/bin/jupyter-kernelgateway"),
        process(2, 1, "node server.js"),
        process(2, 1, "/lib/systemd/systemd --user"),
    ],
    ids=lambda parent: parent.command,
)
def test_what_merely_hosts_a_job_is_spared(parent):
    assert pids(plan(parent, process(3, 2, JOB, [0])).victims) == [3]


@pytest.mark.parametrize(
    "parent",
    [
        process(2, 1, "bash run.sh", has_terminal=True),
        process(2, 1, "bash -lc loop"),
        process(2, 1, "-bash", has_terminal=True, flags=0x40),
        process(2, 1, "sh run.sh", exe="busybox"),
        process(2, 1, "python3 /opt/venv/bin/accelerate launch train.py"),
        process(2, 1, "python3 /opt/venv/bin/jupyter-nbconvert --execute"),
        process(2, 1, "python3 supervisor.py"),
        process(2, 1, "mpirun -n 8"),
        process(2, 1, "nsys profile python3 train.py"),
        process(2, 1, "uv run train.py"),
    ],
    ids=lambda parent: parent.command,
)
def test_what_launches_a_job_goes_with_it(parent):
    assert pids(plan(parent, process(3, 2, JOB, [0])).victims) == [2, 3]


def test_a_title_does_not_make_a_job_a_bystander():
    assert pids(plan(process(2, 1, "sshd", [0], exe="python3.12")).victims) == [2]


def test_a_script_takes_other_runs_of_its_job_but_not_strangers():
    table = [process(2, 1, "sh all.sh"), process(3, 2, JOB, [0]), process(4, 2, f"{JOB} --still-loading")]
    assert pids(plan(*table, process(5, 2, "python3 api.py"), process(6, 2, "nvidia-smi -l")).victims) == [2, 3, 4]


def test_a_bystander_keeps_the_tools_that_it_prints_to():
    job = [process(3, 2, JOB, [0], writes={"a"}), process(4, 2, "tee train.log", reads="a")]
    serving = [process(5, 2, "python3 api.py", writes={"b"}), process(6, 2, "grep -v GET", reads="b", writes={"c"})]
    table = [process(2, 1, "sh all.sh"), *job, process(7, 2, "tee api.log", reads="c"), *serving]
    assert pids(plan(*table).victims) == [2, 3, 4]


@pytest.mark.parametrize(
    ("given", "holds", "refused"), [((), (), True), (("a", "b"), (), True), (("b", "c"), (), False), ((), [1], False)]
)
def test_our_own_loading_job_that_may_reach_beyond_the_named_gpus_is_refused(given, holds, refused):
    name = UnitName("gpuops-job-train.service")
    job = process(2, 1, JOB, holds, cgroup=f"/system.slice/{name}")
    found = plan(job, units={name: Unit(2, devices=given)}, only_gpus={0: "a"})
    assert [each.code for each in found.refusals] == ["job_spans_gpus"] * refused
    assert refused or not found.victims


def test_a_driver_daemon_is_spared_even_when_matched():
    assert not plan(process(2, 1, "nvidia-persistenced", [0]), match=("nvidia",)).victims


def test_a_launcher_is_not_told_to_stop_a_protected_child():
    table = [process(2, 1, "python3 pool.py"), process(3, 2, JOB, [0]), process(4, 2, "python3 serve.py", [1])]
    assert pids(plan(*table, protect=("serve",)).victims) == [3]


def test_protecting_jupyter_does_not_protect_its_kernels():
    table = [process(2, 1, "python3 -m jupyterlab"), process(3, 2, "python3 -m ipykernel_launcher", [0])]
    assert pids(plan(*table, scope="python", protect=("jupyterlab",)).victims) == [3]


def test_a_script_that_also_runs_on_other_gpus_is_refused():
    table = [process(2, 1, "sh all.sh"), process(3, 2, JOB, [0]), process(4, 2, "python3 other.py", [1])]
    refused = plan(*table, only_gpus={0: "GPU-a"})
    assert not refused.victims and [each.code for each in refused.refusals] == ["job_spans_gpus"]


def test_a_match_leaves_a_job_on_other_gpus_alone():
    assert plan(process(2, 1, JOB, [1]), match=("train",), only_gpus={0: "GPU-a"}) == ([], [], [], [])


def test_our_own_loading_job_is_stopped_but_not_a_colleagues():
    units = {UnitName(f"gpuops-job-{name}.service"): Unit(pid, devices=(name,)) for pid, name in ((2, "a"), (3, "b"))}
    table = [process(unit.main_pid, 1, JOB, cgroup=f"/system.slice/{name}") for name, unit in units.items()]
    assert pids(plan(*table, units=units).victims) == [2, 3]
    assert plan(*table, units=units, only_gpus={0: "a"}).units == [UnitName("gpuops-job-a.service")]


def test_a_service_inside_docker_is_not_the_containers_service():
    assert process(2, 1, JOB, cgroup="/system.slice/docker-1.scope/system.slice/ssh.service").unit is None


def test_a_reused_pid_does_not_inherit_the_plan():
    first = plan(process(2, 1, JOB, [0]))
    earlier = Earlier(50, {victim.process.identity: victim for victim in first.victims})
    assert not plan(process(2, 1, "python3 other.py", start=99), earlier=earlier).victims


def test_a_run_that_its_dying_script_just_started_is_caught_before_it_reaches_the_gpu():
    first = plan(process(2, 1, "sh loop.sh", session=7), process(3, 2, JOB, [0], session=7))
    earlier = Earlier(50, {victim.process.identity: victim for victim in first.victims})
    assert pids(plan(process(60, 1, JOB, session=7), process(61, 1, JOB, session=8), earlier=earlier).victims) == [60]


def test_term_goes_to_script_and_program_then_to_workers_then_to_the_pipe():
    script, job, worker = process(2, 1, "sh run.sh"), process(3, 2, JOB, [0]), process(4, 3, JOB, [0])
    victims = plan(script, job, worker, process(5, 2, "tee log")).victims
    first_seen = {victim.process.identity for victim in victims}
    assert [pids(due_for_term(victims[gone:], first_seen)) for gone in (0, 2, 3)] == [[2, 3], [4], [5]]


def test_a_wrapper_around_a_spared_server_is_not_part_of_the_job():
    table = [process(2, 1, "sh start.sh"), process(3, 2, JOB, [0]), process(4, 2, "uv run jupyter lab")]
    assert pids(plan(*table, process(5, 4, "python3 -m jupyterlab")).victims) == [2, 3]


def test_a_loop_above_an_unknown_parent_is_watched():
    found = plan(process(2, 1, "sh loop.sh"), process(3, 2, "npm start"), process(4, 3, JOB, [0]))
    assert pids(found.victims) == [4] and sorted(each.ct_pid for each in found.spared_parents) == [2, 3]


@pytest.mark.parametrize("other", ["python3 serve.py", "python3 -m jupyterlab"])
def test_a_service_script_that_could_end_with_the_job_does_not_cost_what_is_spared(other):
    inside = {"cgroup": "/system.slice/all.service"}
    table = [process(2, 1, "sh all.sh", **inside), process(3, 2, other, **inside), process(4, 2, JOB, [0], **inside)]
    refused = plan(*table, units={UnitName("all.service"): Unit(2)}, protect=("serve",))
    assert {each.code for each in refused.refusals} == {"shared_unit"}


def test_dockers_first_process_does_not_take_a_protected_one_along():
    inside = {"cgroup": "/system.slice/docker-1.scope"}
    table = [process(3, 2, JOB, [0], nested_pid=1, **inside), process(4, 2, "python3 serve.py", nested_pid=9, **inside)]
    refused = plan(process(2, 1, "containerd-shim"), *table, protect=("serve",))
    assert [each.code for each in refused.refusals] == ["shared_unit"]


def test_a_script_waits_for_the_checkpoint_if_its_exit_would_end_the_namespace():
    table = [process(2, 1, "docker-init", nested_pid=1), process(3, 2, "sh run.sh"), process(4, 3, JOB, [0])]
    victims = plan(*table).victims
    assert pids(due_for_term(victims, {victim.process.identity for victim in victims})) == [4]
