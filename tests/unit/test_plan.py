import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import ResetSettings
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.policy import Policy
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.process import UnitName
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.units import Unit
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.anchors import ends_in_wait
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.order import Order
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.plan import make_plan
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.victims import Answers, ResetProgress

from tests.unit.tables import INIT, VMID, handling, links, process, rounds

JOB = "python3 train.py"


def plan(*table, units=None, earlier=None, answers=None, init=INIT, **policy):
    return make_plan([init, *table], Policy(VMID, **policy), units or {}, earlier, answers)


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
        process(2, 1, "vim notes.txt", has_terminal=True, waits_for_child=True, handled_signals=handling("WINCH")),
        process(2, 1, "R --no-save", has_terminal=True, waits_for_child=True),
        process(2, 1, "bash", has_terminal=True, reads_file=True, ignored_signals=handling("TSTP")),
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
        process(2, 1, "ruby stages.rb", has_terminal=True, waits_for_child=True),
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
    assert not any(plan(process(2, 1, JOB, [1]), match=("train",), only_gpus={0: "GPU-a"}))


def test_our_own_loading_job_is_stopped_but_not_a_colleagues():
    units = {UnitName(f"gpuops-job-{name}.service"): Unit(pid, devices=(name,)) for pid, name in ((2, "a"), (3, "b"))}
    table = [process(unit.main_pid, 1, JOB, cgroup=f"/system.slice/{name}") for name, unit in units.items()]
    assert pids(plan(*table, units=units).victims) == [2, 3]
    assert plan(*table, units=units, only_gpus={0: "a"}).units == [UnitName("gpuops-job-a.service")]


def test_a_service_inside_docker_is_not_the_containers_service():
    assert process(2, 1, JOB, cgroup="/system.slice/docker-1.scope/system.slice/ssh.service").unit is None


def test_a_reused_pid_does_not_inherit_the_plan():
    first = plan(process(2, 1, JOB, [0]))
    earlier = ResetProgress(50, {victim.process.identity: victim for victim in first.victims})
    assert not plan(process(2, 1, "python3 other.py", start=99), earlier=earlier).victims


def test_a_run_that_its_dying_script_just_started_is_caught_before_it_reaches_the_gpu():
    first = plan(process(2, 1, "sh loop.sh", session=7), process(3, 2, JOB, [0], session=7))
    earlier = ResetProgress(50, {victim.process.identity: victim for victim in first.victims})
    assert pids(plan(process(60, 1, JOB, session=7), process(61, 1, JOB, session=8), earlier=earlier).victims) == [60]


def test_term_goes_to_the_program_then_to_its_workers_then_to_script_and_pipe():
    script, job, worker = process(2, 1, "sh run.sh"), process(3, 2, JOB, [0]), process(4, 3, JOB, [0], flags=0x40)
    victims = plan(script, job, worker, process(5, 2, "tee log")).victims
    assert list(map(sorted, rounds(victims))) == [[3], [4], [2, 5]]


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


@pytest.mark.parametrize("tool", ["systemd-notify WATCHDOG=1", "systemd-run --wait sync", "systemd-analyze"])
def test_one_of_systemds_tools_in_the_jobs_unit_goes_with_the_job(tool):
    inside = {"cgroup": "/system.slice/job.service"}
    table = [process(2, 1, JOB, [0], **inside), process(3, 2, "sh ping.sh", **inside), process(4, 3, tool, **inside)]
    found = plan(*table, units={UnitName("job.service"): Unit(2)})
    assert (pids(found.victims), found.refusals) == ([2, 3, 4], [])


@pytest.mark.parametrize("daemon", ["systemd --user", "systemd-journald", "systemd-logind", "systemd-executor"])
def test_systemds_daemons_are_never_stopped(daemon):
    assert pids(plan(process(2, 1, daemon), process(3, 1, "sync systemd"), match=("systemd",)).victims) == [3]


def test_dockers_first_process_does_not_take_a_protected_one_along():
    inside = {"cgroup": "/system.slice/docker-1.scope"}
    table = [process(3, 2, JOB, [0], nested_pid=1, **inside), process(4, 2, "python3 serve.py", nested_pid=9, **inside)]
    refused = plan(process(2, 1, "containerd-shim"), *table, protect=("serve",))
    assert [each.code for each in refused.refusals] == ["shared_unit"]


def test_a_script_waits_for_the_checkpoint_if_its_exit_would_end_the_namespace():
    table = [process(2, 1, "docker-init", nested_pid=1), process(3, 2, "sh run.sh"), process(4, 3, JOB, [0])]
    assert list(map(sorted, rounds(plan(*table).victims))) == [[4], [3], [2]]


HANDLES_TERM = {"handled_signals": handling("TERM")}
LISTED = {"listed_mib": {0: 900}}


@pytest.mark.parametrize(
    ("parent", "worker", "connected", "first"),
    [
        (process(2, 1, "python3 sweep.py"), HANDLES_TERM, False, 3),
        (process(2, 1, "python3 sweep.py", [0]), HANDLES_TERM, True, 3),
        (process(2, 1, "python3 queue.py", [0], **HANDLES_TERM), HANDLES_TERM, False, 3),
        (process(2, 1, "bash trap.sh", **HANDLES_TERM), {}, True, 3),
        (process(2, 1, "python3 torchrun", [0], **HANDLES_TERM), HANDLES_TERM, True, 3),
        (process(2, 1, "python3 rank0.py", [0], **HANDLES_TERM, **LISTED), HANDLES_TERM, False, 2),
        (process(2, 1, "python3 coordinator.py", **HANDLES_TERM), {}, False, 2),
    ],
    ids=lambda value: getattr(value, "command", None),
)
def test_a_parent_gets_the_signal_only_if_the_job_could_not_save_without_it(parent, worker, connected, first):
    victims = plan(parent, process(3, 2, JOB, [0], **LISTED, **worker)).victims
    assert next(rounds(victims, connected)) == {first: "TERM"}


def test_a_suspended_parent_with_a_handler_is_never_let_to_run_it():
    victims = plan(process(2, 1, "bash trap.sh", **HANDLES_TERM), process(3, 2, JOB, [0])).victims
    assert list(rounds(victims)) == [{3: "TERM"}, {2: "KILL"}]


def moves_as_the_grace_runs_out(victims, seconds_left=0.1, exited=(), **options):
    """What is due near the end of the grace, if only these PIDs have exited on the first signal."""
    settings = ResetSettings(**options)
    order = Order(settings, links())
    for signal, signalled in order.moves(victims, 0).signals.items():
        order.sent.update((each.identity, signal) for each in signalled)
    order.has_begun = True
    left = [victim for victim in victims if victim.process.ct_pid not in exited]
    return order.moves(left, settings.grace - seconds_left)


@pytest.mark.parametrize(
    ("command", "handler", "signalled"),
    [("python3 upload.py", {}, []), ("python3 upload.py", HANDLES_TERM, [4]), ("sh upload.sh", {}, [4])],
)
def test_a_reader_gets_term_within_the_grace_only_if_it_has_a_handler_or_a_next_line(command, handler, signalled):
    job = process(3, 2, JOB, [0], writes={"pipe:[1]"}, **HANDLES_TERM)
    reader = process(4, 2, command, reads="pipe:[1]", **handler)
    victims = plan(process(2, 1, "python3 main.py"), job, reader).victims
    assert pids(victims) == [2, 3, 4]
    assert [each.ct_pid for each in moves_as_the_grace_runs_out(victims).signals["TERM"]] == signalled


def test_a_rank_without_a_handler_lives_as_long_as_another_rank_may_save():
    ranks = [process(3, 2, JOB, [0], **LISTED, **HANDLES_TERM), process(4, 2, JOB, [1], **LISTED)]
    victims = plan(process(2, 1, "python3 launch.py"), *ranks).victims
    assert pids(victims) == [2, 3, 4]
    assert not moves_as_the_grace_runs_out(victims).signals


@pytest.mark.parametrize(("handlers", "signalled"), [(["USR1"], []), (["USR1", "TERM"], [3])])
def test_a_worker_that_saves_on_a_relayed_signal_gets_term_only_if_it_has_a_handler(handlers, signalled):
    worker = process(3, 2, JOB, [0], handled_signals=handling(*handlers), **LISTED)
    victims = plan(process(2, 1, "bash relay.sh", **HANDLES_TERM), worker).victims
    moves = moves_as_the_grace_runs_out(victims, exited=[2], signal_to=("relay.sh",))
    assert [each.ct_pid for each in moves.signals["TERM"]] == signalled


def test_a_parent_that_got_the_signal_runs_for_the_whole_grace():
    victims = plan(process(2, 1, "python3 collect.py", **HANDLES_TERM), process(3, 2, JOB, [0], **LISTED)).victims
    moves = moves_as_the_grace_runs_out(victims)
    assert not moves.suspend and not moves.pause and not moves.signals


def test_a_parent_that_got_the_signal_is_frozen_before_its_workers_are_killed():
    victims = plan(process(2, 1, "python3 stages.py", **HANDLES_TERM), process(3, 2, JOB, [0], **LISTED)).victims
    moves = moves_as_the_grace_runs_out(victims, seconds_left=0)
    assert [each.ct_pid for each in moves.pause] == [2]
    assert [each.ct_pid for each in moves.signals["KILL"]] == [2, 3]


def test_a_debugger_is_not_suspended_since_its_program_could_not_run():
    victims = plan(process(2, 1, f"gdb --args {JOB}"), process(3, 2, JOB, [0], tracer=1002)).victims
    assert pids(victims) == [2, 3] and not Order(ResetSettings(), links()).moves(victims, 0).suspend


@pytest.mark.parametrize(
    ("given", "command", "outcome"),
    [
        ("1", JOB, "refused"),
        (None, JOB, "refused"),
        ("0,1", JOB, "refused"),
        ("0", JOB, [2, 3, 4]),
        ("GPU-a", JOB, [2, 3, 4]),
        ("1", "sleep 60", "refused"),
        ("1", "python3 other.py", [2, 3]),
        (None, "tee log", [2, 3, 4]),
    ],
)
def test_a_loading_run_that_may_take_other_gpus_is_not_stopped(given, command, outcome):
    loading = process(4, 2, command, environment={} if given is None else {"CUDA_VISIBLE_DEVICES": given})
    found = plan(
        process(2, 1, "sh all.sh"), process(3, 2, JOB, [0]), loading, only_gpus={0: "GPU-a"}, only_indexes=(0,)
    )
    assert (pids(found.victims) or "refused") == outcome and bool(found.refusals) == (outcome == "refused")


@pytest.mark.parametrize(
    ("first", "job", "spare", "refused"),
    [
        ("sh /entry.sh", {}, (), True),
        ("tini -- python3 train.py", {"session": 9}, (), True),
        ("python3 server.py", {}, (), True),
        ("python3 server.py", {}, ("server",), False),
        ("sh /entry.sh", {"session": 9}, (), False),
        ("sh /entry.sh", {"cgroup": "/.lxc"}, (), False),
        ("node server.js", {}, (), False),
        ("python3 /usr/bin/supervisord", {}, (), False),
    ],
)
def test_a_job_that_pid_1_waits_for_is_refused(first, job, spare, refused):
    found = plan(process(2, 1, JOB, [0], **job), init=process(1, 0, first), spare=spare)
    assert [each.code for each in found.refusals] == ["job_is_init"] * refused


def test_a_job_that_pid_1_left_in_the_background_is_stopped():
    table = [process(2, 1, JOB, [0], ignored_signals=handling("QUIT")), process(3, 1, "sleep infinity")]
    found = plan(*table, init=process(1, 0, "sh /entry.sh"))
    assert pids(found.victims) == [2] and not found.refusals


def test_sparing_a_server_keeps_its_other_children_but_not_a_fork_that_took_a_gpu():
    server, fork = process(2, 1, "python3 ui.py"), {"flags": 0x40}
    children = [process(3, 2, "python3 ui.py", [0], **fork), process(4, 2, "python3 ui.py", **fork)]
    table = [server, *children, process(5, 2, "python3 etl.py"), process(6, 2, "sh run.sh"), process(7, 6, JOB, [0])]
    assert pids(plan(*table, spare=("ui.py",), scope="python").victims) == [3, 6, 7]


def test_everything_in_our_own_unit_is_the_job():
    name = UnitName("gpuops-job-train.service")
    commands = ["python3 driver.py", "raylet", "python3 worker.py", "tmux", "sshd -D"]
    table = [
        process(pid, pid - 1 if pid < 5 else 1, command, [0] * (pid == 4), cgroup=f"/system.slice/{name}")
        for pid, command in enumerate(commands, 2)
    ]
    for only_gpus in (None, {0: "GPU-a"}):
        found = plan(*table, units={name: Unit(2)}, only_gpus=only_gpus)
        assert (pids(found.victims), found.units, found.refusals) == ([2, 3, 4, 5, 6], [name], [])


def test_a_pattern_in_the_text_of_the_jobs_own_shell_does_not_protect_that_shell():
    shell = process(2, 1, "sh -c board.py&train.py;rm")
    assert pids(
        plan(shell, process(3, 2, "python3 board.py"), process(4, 2, JOB, [0]), protect=("board",)).victims
    ) == [2, 4]


def test_a_protected_process_that_prints_to_the_job_is_not_left_with_a_broken_pipe():
    found = plan(process(2, 1, JOB, [0]), process(3, 2, "python3 board.py", writes={"a"}), protect=("board",))
    assert [each.code for each in found.refusals] == ["shared_unit"]


@pytest.mark.parametrize(
    ("text", "waits"),
    [
        ("a &\nb &\nwait\n", True),
        ("a & b & wait # for both\n\n# the end\n", True),
        ("a & b & wait $!", False),
        ("a & b & wait; rm x", False),
        ("a & b & wait -n; rm x; wait", False),
        ("while :; do a & wait; done", False),
        ("a && wait", False),
    ],
)
def test_only_a_last_bare_wait_shows_that_no_line_follows(text, waits):
    assert ends_in_wait(text) == waits


@pytest.mark.parametrize(("ignored", "victims"), [(handling("QUIT"), [4]), (0, [2, 3, 4])])
def test_a_units_script_stays_for_its_other_children_only_while_it_waits_for_all(ignored, victims):
    inside = {"cgroup": "/system.slice/all.service"}
    board = process(3, 2, "python3 board.py", ignored_signals=handling("QUIT"), **inside)
    table = [process(2, 1, "sh all.sh", **inside), board, process(4, 2, JOB, [0], ignored_signals=ignored, **inside)]
    found = plan(*table, units={UnitName("all.service"): Unit(2)}, answers=Answers(waiting_for_all=[1002]))
    assert pids(found.victims) == victims
