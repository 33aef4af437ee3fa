"""Seeded, so a failure here fails the same way everywhere."""

import re
from contextlib import suppress

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import GpuOpsError
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import ResetSettings
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu import smi as _smi
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux import process as _process
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux import units as _units
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.policy import Policy
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.writes import Writes
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.order import Order
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.plan import make_plan
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.saves import Saves
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.victims import Plan, ResetProgress
from ansible_collections.gpuops.proxmox.plugins.module_utils._target import ctconfig as _ctconfig
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from tests.unit.tables import INIT, VMID, handling, links, process, row, timed_rounds, verdict

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
counts = st.integers(1, 7)
lines = st.one_of(st.text(min_size=1), st.integers(0, 7).map(row)).filter(str.strip)


@seeded
@given(counts, st.data())
def test_a_missing_row_is_never_clean(count, data):
    kept = data.draw(st.sets(st.integers(0, count - 1), max_size=count - 1))
    assert verdict([row(index) for index in range(count)], count) == []
    assert verdict([row(index) for index in sorted(kept)], count)


@seeded
@given(counts, lines, st.integers(0, 7))
def test_an_extra_row_is_never_clean(count, extra, position):
    rows = [row(index) for index in range(count)]
    assert verdict([*rows[:position], extra, *rows[position:]], count)


@seeded
@given(counts, st.data())
def test_a_value_that_is_not_zero_mib_is_never_clean(count, data):
    near_misses = ["[N/A]", "N/A", "[Not Supported]", "ERR!", "", "0", "-0 MiB", "0.0 MiB", "\u0660 MiB", "0 MiB, 0"]
    value = data.draw(st.one_of(st.text(), st.sampled_from(near_misses), st.integers(1).map("{} MiB".format)))
    assume(not re.fullmatch("0+ MiB", value.strip()))
    odd = data.draw(st.integers(0, count - 1))
    assert verdict([row(index, value) if index == odd else row(index) for index in range(count)], count)


COMMANDS = ["python3 train.py", "python3 keep.py", "sh run.sh", "sh keep.sh", "tee log", "sudo x", "node x", "cron"]
UNTOUCHABLE = ["sshd -D", "tmux new python3 train.py", "nvidia-persistenced"]
UNITS = [_process.UnitName(name) for name in ("cron.service", "job.service", "gpuops-job-train.service")]


@st.composite
def tables(draw):
    """Parents are arbitrary, so there are cycles and links across containers, as in a scan that raced."""
    size = draw(st.integers(1, 10))
    return [
        process(
            pid,
            draw(st.integers(0, size + 1)),
            draw(st.sampled_from(COMMANDS + UNTOUCHABLE)),
            draw(st.sets(st.integers(0, 1))),
            vmid=draw(st.sampled_from([VMID, VMID, VMID, 2000, None])),
            start=draw(st.integers(1, 3)),
            handled_signals=draw(st.sampled_from([0, handling("TERM")])),
            cgroup=draw(st.sampled_from(["/.lxc", *(f"/system.slice/{unit}" for unit in UNITS)])),
        )
        for pid in range(2, size + 2)
    ]


policies = st.builds(
    Policy,
    st.just(VMID),
    st.sampled_from(["gpu", "python"]),
    st.sampled_from([(), ("train",), ("keep", "ssh|init")]),
    st.just(("keep",)),
    st.sampled_from([None, {0: "GPU-a"}]),
    st.just((0,)),
    st.just(()),
    st.sampled_from([(), ("node",)]),
)


@seeded
@given(tables(), tables(), policies, st.integers(0, 11))
def test_no_victim_is_outside_the_container_or_protected(table, later, policy, main_pid):
    units = dict.fromkeys(UNITS, _units.Unit(main_pid))
    first = make_plan([INIT, *table], policy, units)
    earlier = ResetProgress(2, {victim.process.identity: victim for victim in first.victims})
    for processes, plan in ((table, first), (later, make_plan([INIT, *later], policy, units, earlier))):
        doomed = [victim.process for victim in plan.victims]
        assert all(each.vmid == VMID and each.ct_pid > 1 and "keep" not in each.command for each in doomed)
        assert all(each in doomed for each in processes if each.vmid == VMID and each.unit in plan.units)
    outside_our_unit = [victim.process for victim in first.victims if victim.process.unit != UNITS[-1]]
    assert not any(each.command in UNTOUCHABLE for each in outside_our_unit)
    assert not (policy.only_gpus and any(1 in victim.process.minors for victim in first.victims))


def check_that_every_holder_goes(planner, table, policy, main_pid):
    """A run on one of the GPUs is a victim, unless it works for a protected process or the reset is refused."""
    plan = planner([INIT, *table], policy, dict.fromkeys(UNITS, _units.Unit(main_pid)))
    own = {each.pid: each for each in table if each.vmid == VMID}
    for holder in own.values():
        lineage = [holder]
        while (parent := own.get(lineage[-1].ppid)) and parent not in lineage:
            lineage.append(parent)
        is_protected = any("keep" in each.command for each in lineage)
        if holder.command == "python3 train.py" and 0 in holder.minors and not is_protected:
            assert plan.refusals or holder in [victim.process for victim in plan.victims]


@seeded
@given(tables(), policies, st.integers(0, 11))
def test_an_unprotected_holder_is_a_victim_or_the_reset_is_refused(table, policy, main_pid):
    check_that_every_holder_goes(make_plan, table, policy, main_pid)


def test_a_planner_that_chooses_nobody_fails_that():
    @settings(seeded, phases=[Phase.generate])
    @given(tables(), policies)
    def check(table, policy):
        check_that_every_holder_goes(lambda *_: Plan([], [], [], [], [], {}), table, policy, 0)

    with pytest.raises(AssertionError):
        check()


@st.composite
def launched_jobs(draw):
    """Scripts, wrappers and launchers in any order, with programs and tools hung anywhere below the first."""
    table = []
    for pid in range(2, draw(st.integers(2, 9)) + 1):
        command = draw(st.sampled_from(["sh run.sh", "timeout 9", "python3 sweep.py", "python3 train.py", "tee log"]))
        parents = [each.ct_pid for each in table if each.command != "tee log"] or [1]
        handled = draw(st.sampled_from([0, handling("TERM")]))
        gpus = [0] * (command == "python3 train.py")
        table.append(process(pid, draw(st.sampled_from(parents)), command, gpus, handled_signals=handled))
    return table


@seeded
@given(launched_jobs(), st.booleans())
def test_every_victim_ends_and_no_script_before_its_program_or_by_its_trap(table, connected):
    victims = make_plan([INIT, *table], Policy(VMID), {}).victims
    played, within_grace = zip(*timed_rounds(victims, connected)) if victims else ((), ())
    ended = {pid: (number, signal) for number, sent in enumerate(played) for pid, signal in sent.items()}
    assert connected or all(within_grace)  # only a helper that may be storing a worker's data holds up the stop
    assert sorted(ended) == [victim.process.ct_pid for victim in victims]
    by_pid = {each.pid: each for each in table}
    for program in (each for each in table if each.minors and not any(child.ppid == each.pid for child in table)):
        parent = program
        while parent := by_pid.get(parent.ppid):
            if parent.command == "sh run.sh":
                assert ended[parent.ct_pid][0] > ended[program.ct_pid][0]
                number, signal = ended[parent.ct_pid]
                assert signal == ("KILL" if parent.handled_signals or not within_grace[number] else "TERM")


@seeded
@given(launched_jobs(), st.integers(0, 100), st.booleans(), st.booleans())
def test_kill_comes_soon_after_the_grace_or_the_save_and_never_before(table, save_seconds, is_pool, has_handler):
    """No process exits here. One worker writes a MiB a second for a while, and all of them write a log."""
    leader = process(20, 1, "python3 pool.py", handled_signals=handling("TERM"))
    worker = process(
        21, 20, "python3 pool.py", [0], flags=0x40 * is_pool, handled_signals=handling("TERM") * has_handler
    )
    victims = make_plan([INIT, *table, leader, worker], Policy(VMID), {}).victims
    reset = ResetSettings()
    order = Order(reset, links())
    saves, first = Saves(reset, order.sent), {}
    for second in range(200):
        saved = {victim.process.pid: min(second, save_seconds) << 20 for victim in victims if victim.process == worker}
        totals = [(victim, saved.get(victim.process.pid, 0) + 80 * second) for victim in victims]
        saves.look([(victim, Writes([], total, 2 * second, total)) for victim, total in totals], second)
        for signal, due in order.moves(victims, second, (), saves.busy_until()).signals.items():
            for each in due:
                order.sent[each.identity] = signal
                first.setdefault((each.ct_pid, signal), second)
        order.has_begun = True

    assert max(reset.grace, save_seconds) <= first[21, "KILL"] <= save_seconds + 1.5 * reset.grace + 5
    assert not is_pool or first.get((21, "TERM"), 200) >= reset.grace
    assert all(first[each.ct_pid, "KILL"] <= 1.5 * reset.grace for each in table if each.minors)


SAMPLES = [
    "7 (a) b) S 1 7 7 0 -1 4194560 1 0 0 0 0 0 0 0 20 0 1 0 55 1 1",
    "Name:\ta\nUid:\t0\t0\nNSpid:\t767\t2\nNSpgid:\t767\t2\nTracerPid:\t0\nSigBlk:\t0\nSigIgn:\t4\nSigCgt:\tf\n",
    "0::/lxc/200/ns/system.slice/user@1000.service\n",
    "7f-8f rw-s 0 00:05 9 /dev/nvidia0\n",
    "dev0: /dev/nvidia0\nnet0: ip=192.0.2.1/24\nlxc.mount.entry: /dev/nvidia1 x\n",
    "Bus Location: \t 0000:00:06.0\nDevice Minor: \t 0\nGPU UUID: \t GPU-ab\n",
    "ActiveState=active\nMainPID=7\n",
    "GPU-ab, 7, 12 MiB\n",
    row(0),
]


@st.composite
def damaged(draw):
    sample = draw(st.sampled_from(SAMPLES)).encode()
    start = draw(st.integers(0, len(sample)))
    filling = draw(st.one_of(st.binary(max_size=8), st.sampled_from([b"9" * 5000, "\u00b2".encode(), b"\n", b"-"])))
    return sample[:start] + filling + sample[start + draw(st.integers(0, 4)) :]


@settings(seeded, max_examples=600)
@given(st.one_of(st.binary(), damaged()), st.integers(0, 255))
def test_parsers_raise_only_our_own_errors(data, status):
    text = _process.decode(data)
    for parse in (_process.parse_stat, _process.parse_status, _process.parse_argv, _process.mapped_minors):
        with suppress(GpuOpsError):
            parse(data)
    _process.parse_environment(data), _process.mapped_shared_memory(data)
    _process.Process(1, cgroup=_process.parse_cgroup(data)[1]).unit, _ctconfig.parse_config(200, text)
    assert any(_smi.parse_gpus(_smi.REQUIRED_FIELDS, status, text))
    _smi.parse_apps(0, text), _smi.parse_card(text), _units.parse_unit(text)
