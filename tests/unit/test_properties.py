"""Seeded, so a failure here fails the same way everywhere."""

import re
from contextlib import suppress

from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import GpuOpsError
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu import smi as _smi
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux import process as _process
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux import units as _units
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.policy import Policy
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.order import due_for_term
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.plan import Earlier, make_plan
from ansible_collections.gpuops.proxmox.plugins.module_utils._target import ctconfig as _ctconfig
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.unit.tables import INIT, VMID, process, row, verdict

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
)


@seeded
@given(tables(), tables(), policies, st.integers(0, 11))
def test_no_victim_is_outside_the_container_or_protected(table, later, policy, main_pid):
    units = dict.fromkeys(UNITS, _units.Unit(main_pid))
    first = make_plan([INIT, *table], policy, units)
    earlier = Earlier(2, {victim.process.identity: victim for victim in first.victims})
    for processes, plan in ((table, first), (later, make_plan([INIT, *later], policy, units, earlier))):
        doomed = [victim.process for victim in plan.victims]
        assert all(each.vmid == VMID and each.ct_pid > 1 and "keep" not in each.command for each in doomed)
        assert all(each in doomed for each in processes if each.vmid == VMID and each.unit in plan.units)
        assert all(victim in plan.victims for victim in due_for_term(plan.victims, set()))
    assert not any(victim.process.command in UNTOUCHABLE for victim in first.victims)
    assert not (policy.only_gpus and any(1 in victim.process.minors for victim in first.victims))


SAMPLES = [
    "7 (a) b) S 1 7 7 0 -1 4194560 1 0 0 0 0 0 0 0 20 0 1 0 55 1 1",
    "Name:\ta\nUid:\t0\t0\nNSpid:\t767\t2\nNSpgid:\t767\t2\n",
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
    _process.Process(1, cgroup=_process.parse_cgroup(data)[1]).unit, _ctconfig.parse_config(200, text)
    assert any(_smi.parse_gpus(_smi.REQUIRED_FIELDS, status, text))
    _smi.parse_apps(0, text), _smi.parse_card(text), _units.parse_unit(text)
