"""What the table of a run's GPU programs says. A status is a number as wait() gives it."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.programs import judge_programs


def under_launcher(launcher, *ranks):
    return f"1 0 {launcher} torchrun\n" + "".join(f"{pid} 1 {rank} python\n" for pid, rank in enumerate(ranks, 2))


@pytest.mark.parametrize(
    ("table", "failure", "signal"),
    [
        ("2 2 256 python", "(PID 2) exited with 1", None),
        ("2 2 139 python", "was killed by SEGV", None),
        ("2 2 15 python", "was killed by TERM", "TERM"),
        (f"2 2 {130 << 8} python", "exited with 130", "INT"),
        ("2 2 0 python\n3 3 256 python", "(PID 3) exited with 1", None),
        ("2 2 left python\n3 3 0 python", "(PID 2) was still running in the background", None),
        (under_launcher(256, 15, 256), "(PID 3) exited with 1", None),
        (under_launcher(256, 15, 15), "was killed by TERM", "TERM"),
        (under_launcher(9, 15, 15), "was killed by TERM", None),
        (under_launcher(256, 0, 0), "(PID 1) exited with 1", None),
        (under_launcher(0, 256), "(PID 2) exited with 1", None),
        (under_launcher("left", "left"), "still running in the background", None),
    ],
)
def test_a_failure_and_whether_someone_asked_for_it(table, failure, signal):
    found = judge_programs(table)
    assert failure in found.failure
    assert (found.asked_to_end_by, found.succeeded) == (signal, False)


@pytest.mark.parametrize("worker", [0, 15, 9, "left"])
def test_a_program_that_succeeds_may_end_its_workers(worker):
    assert judge_programs(under_launcher(0, worker)).succeeded


def test_a_worker_that_ran_out_of_memory_was_not_ended_by_its_launcher():
    assert "KILL (out of memory)" in judge_programs(under_launcher(0, 9), had_oom_kill=True).failure


@pytest.mark.parametrize("table", ["", "2 2 - python", "2 2 ? python", under_launcher("-", 256), "damaged"])
def test_without_a_last_status_nothing_is_claimed(table):
    found = judge_programs(table)
    assert (found.failure, found.succeeded) == ("", False)
