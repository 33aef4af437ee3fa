"""Which processes share a row in the table of those that were stopped."""

from ansible_collections.gpuops.proxmox.plugins.plugin_utils._report.processes import stopped_blocks


def worker(pid, signal=None):
    return {
        "pid": pid,
        "user": "trainer",
        "age_seconds": 60,
        "gpus": [0],
        "memory_mib": None,
        "signal": signal,
        "reason": "holds GPU memory",
        "command": f"python3 train.py --worker {pid}",
    }


def pid_column(processes):
    [table] = stopped_blocks("Stopped", processes, brief=True)
    return [row[0] for row in table.rows]


def test_like_processes_are_one_row():
    assert pid_column([worker(pid) for pid in range(100, 126)]) == ["100 and 25 more"]


def test_those_that_got_another_signal_have_their_own_row():
    slow = [worker(pid, signal="TERM") for pid in (124, 125)]

    assert pid_column([worker(pid) for pid in range(100, 124)] + slow) == ["100 and 23 more", "124 and 1 more"]
