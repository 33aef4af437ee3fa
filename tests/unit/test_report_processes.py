"""Which processes share a row in the table of those that were stopped."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._report.processes import holder_blocks, stopped_blocks


def worker(pid, signal=None):
    return {
        "pid": pid,
        "user": "trainer",
        "age_seconds": 60,
        "gpus": [0],
        "memory_mib": None,
        "signal": signal,
        "reason": "holds GPU memory",
        "command": f"python3 train.py --local-rank={pid}",
    }


def pid_column(processes):
    [table] = stopped_blocks("Stopped", processes, brief=True)
    return [row[:2] for row in table.rows]


def test_like_processes_are_one_row():
    assert pid_column([worker(pid) for pid in range(100, 126)]) == [["100", "26"]]


def test_those_that_got_another_signal_have_their_own_row():
    slow = [worker(pid, signal="TERM") for pid in (124, 125)]

    assert pid_column([worker(pid) for pid in range(100, 124)] + slow) == [["100", "24"], ["124", "2"]]


@pytest.mark.parametrize("options", ["", "--config configs/base.yml " * 9])
def test_runs_that_differ_in_a_number_are_told_apart(options):
    runs = [{**worker(7), "command": f"python3 train.py {options}--lr {rate} --seed 1"} for rate in ("0.1", "0.001")]

    [table] = stopped_blocks("Stopped", runs, brief=True)

    assert ["--lr 0.1 " in row[-1] for row in table.rows] == [True, False]
    assert "--lr 0.001 " in table.rows[1][-1]


@pytest.mark.parametrize("brief", [True, False])
def test_the_wait_channel_is_shown_only_on_request(brief):
    [table] = holder_blocks("Holding", [{**worker(7), "vmid": 200, "state": "S", "wait_channel": "do_poll"}], brief)

    assert ("do_poll" in str(table.rows)) != brief
