"""What counts as progress, as a stall and as a restart that got further."""

import re

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._watching.budget import Reach, Streak, streak_after
from ansible_collections.gpuops.proxmox.plugins.module_utils._watching.judge import (
    Signs,
    judge_log,
    judge_probe,
    limits_of,
)
from ansible_collections.gpuops.proxmox.plugins.module_utils._watching.progress_lines import (
    after_line,
    after_lines,
    step_of,
)
from ansible_collections.gpuops.proxmox.plugins.module_utils._watching.ranks import Dump, compare

LIMITS = limits_of(900, None)


@pytest.mark.parametrize(
    ("pattern", "line", "step"),
    [
        (r"step \d+", "12:00:01 [rank0] step 120 loss 0.31", 120),
        (r"step \d", "step 120", 120),
        ("^step", "step: 120/5000", 120),
        (r"epoch \d+ step \d+", "epoch 2 step 7", 7),
        (r"\d+/\d+ \[", " 12%|#  | 120/1000 [00:12<01:28, 9.9it/s]", 120),
        (r"(?P<step>[\d,]+) tokens in \d+ s", "1,200 tokens in 9 s", 1200),
        ("loss", "step 120 loss=0.31", None),
        (r"loss=[\d.]+", "step 120 loss=12.31", None),
        ("batch done", "12:00:01 batch done", None),
    ],
)
def test_the_count_of_a_line(pattern, line, step):
    assert step_of(re.search(pattern, line)) == step


@pytest.mark.parametrize(
    ("pattern", "first", "second", "counts"),
    [
        (r"step \d+", "step 5", "step 6", True),
        (r"step \d+", "step 5", "step 5", False),
        (r"step \d+", "step 900", "step 1", True),
        (r"epoch \d+", "epoch 3 batch 1", "epoch 3 batch 2", True),
        (r"step (?P<step>\d+)", "12:00 step 5", "12:01 step 5", False),
        ("batch done", "batch done", "batch done", True),
    ],
)
def test_a_repeated_count_is_no_progress(pattern, first, second, counts):
    progress = after_line(after_line(None, pattern, first, 100), pattern, second, 200)
    assert progress.at == (200 if counts else 100)


@pytest.mark.parametrize(
    ("signs", "state"),
    [
        (Signs(age=9000, quiet=900, by_pattern=False), "progressing"),
        (Signs(age=9000, quiet=901, by_pattern=False), "stalled"),
        (Signs(age=1800, quiet=1799, by_pattern=False), "starting"),
        (Signs(age=1801, quiet=1799, by_pattern=False), "stalled"),
        (Signs(age=1800, quiet=None, by_pattern=True), "starting"),
        (Signs(age=1801, quiet=None, by_pattern=True), "stalled"),
        (Signs(age=1000, quiet=901, by_pattern=True), "stalled"),
    ],
)
def test_start_up_has_its_own_limit(signs, state):
    assert judge_log(signs, LIMITS) == state


@pytest.mark.parametrize(("steps", "counts"), [([10, 9, 8, 7], True), ([10, 10, 10], False), ([10, 9, 10, 9], False)])
def test_the_same_count_is_progress_after_an_epoch_of_other_counts(steps, counts):
    pattern = r"step (?P<step>\d+)"
    last = after_line(None, pattern, "step 10", 100)
    assert after_lines(last, pattern, [f"step {step}" for step in steps], 200).at == (200 if counts else 100)


def test_a_failing_probe_is_excused_only_while_the_server_loads():
    states = [judge_probe(False, loading_for, limits_of(900, 60)) for loading_for in (60, 61, None)]
    assert states == ["starting", "unhealthy", "unhealthy"]
    assert judge_probe(True, None, LIMITS) == "serving"


def fruitless_after(*reaches):
    streak, counts = None, []
    for reach in reaches:
        streak = streak_after(reach, streak)
        counts.append(streak.fruitless)
    return counts


def test_only_a_higher_count_than_ever_before_is_further():
    steps = [150, 150, 120, 140, None, 151, 151]
    assert fruitless_after(*(Reach(step, outlasted_startup=True) for step in steps)) == [0, 1, 2, 3, 4, 0, 1]


def test_without_a_count_a_run_must_outlast_start_up_and_end_differently():
    runs = [(True, "a"), (False, "b"), (True, "c"), (True, "c"), (True, "c")]
    assert fruitless_after(*(Reach(None, *run) for run in runs)) == [0, 1, 0, 1, 2]


def test_a_first_count_is_further_than_none():
    assert streak_after(Reach(step=1), Streak(fruitless=2)).fruitless == 0


def test_the_rank_that_is_somewhere_else_comes_first():
    def dump(rank, frame):
        text = f'Process {rank}: python\n\nThread {rank} (idle): "Thread-1"\n    poll (a.py:{rank})\n'
        return Dump(100 + rank, rank, text + f'Thread 9{rank} (active): "MainThread"\n    {frame}')

    stacks = compare([dump(rank, "load (data.py:7)" if rank == 2 else "all_reduce (c10d.py:9)") for rank in range(4)])

    assert [(stack["ranks"], stack["differs"]) for stack in stacks] == [([2], True), ([0, 1, 3], False)]
    assert stacks[0]["pids"] == [102] and stacks[0]["lines"][-1] == "    load (data.py:7)"
