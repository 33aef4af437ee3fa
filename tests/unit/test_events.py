"""How a run ended, from the events beside its log."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.events import (
    Event,
    ending_of,
    failed_attempts,
    parse_events,
    parse_exit,
)

DONE, CRASH, TERM = "ended success exited 0", "ended exit-code exited 1", "ended success killed TERM"
BY_HAND, SHUTDOWN = "stopping running", "stopping stopping"
ANN, BOB, WATCH = "reset 100 person ann", "reset 100 person bob", "reset 100 watch cron"


def ending(*lines, running=False, rebooted=False, start_failed=False):
    text = "".join(f"{at} {line}\n" for at, line in enumerate(["started boot", *lines]))
    found = ending_of(parse_events(text), Event(50, "now", "") if running else None, rebooted, start_failed)
    return found.outcome, found.stop and found.stop.by


@pytest.mark.parametrize(
    ("lines", "outcome", "by"),
    [
        ([DONE], "finished", None),
        ([CRASH], "crashed", None),
        ([], "unknown", None),
        ([BY_HAND, TERM], "stopped", "systemctl"),
        ([BY_HAND, DONE, ANN], "stopped", "systemctl"),
        ([SHUTDOWN, DONE], "rebooted", None),
        ([SHUTDOWN, TERM, ANN], "rebooted", "ann"),
        ([ANN, BY_HAND, TERM, BOB], "stopped", "ann"),
        ([ANN, DONE], "stopped", "ann"),
        ([CRASH, ANN], "crashed", "ann"),
        ([WATCH, BY_HAND, TERM], "stopped", "cron"),
        ([WATCH, TERM, ANN, WATCH], "stopped", "ann"),
        (["reset 0 person ann", CRASH], "crashed", None),
        (["abandoned", BY_HAND, TERM], "crashed", None),
        (["abandoned", BY_HAND, DONE], "crashed", None),
        (["abandoned", BY_HAND, TERM, "started boot", DONE], "finished", None),
        ([ANN, TERM, "started boot", CRASH], "crashed", None),
    ],
)
def test_outcome_and_who_stopped_it(lines, outcome, by):
    assert ending(*lines) == (outcome, by)


def test_a_reboot_explains_only_a_run_without_a_recorded_end():
    assert ending(rebooted=True) == ("rebooted", None)
    assert ending(ANN, rebooted=True) == ("rebooted", "ann")
    assert ending(BY_HAND, TERM, rebooted=True) == ("stopped", "systemctl")
    assert ending(CRASH, rebooted=True) == ("crashed", None)


def test_a_running_job_shows_a_reset_only_while_that_may_be_at_work():
    assert ending(ANN, running=True) == ("running", "ann")
    assert ending("reset 10 person ann", running=True) == ("running", None)


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_clock_changes_nothing(step):
    def outcome(seconds):
        text = f"5000 started boot up=10\n5001 {ANN} up=11\n{5001 + seconds + step} {DONE} up={11 + seconds}\n"
        return ending_of(parse_events(text), None, False, False).outcome

    assert (outcome(5), outcome(500)) == ("stopped", "finished")
    assert failed_attempts(parse_events(f"5000 started boot up=10\n{5007 + step} {CRASH} up=17\n")) == [7]


def test_an_exit_with_0_is_a_crash_if_the_start_was_failed():
    assert ending(DONE, start_failed=True) == ("crashed", None)


@pytest.mark.parametrize(
    ("written", "succeeded", "signal", "out_of_memory"),
    [
        ("exit-code exited 143", False, "TERM", False),
        ("oom-kill killed KILL", False, "KILL", True),
        ("oom-kill exited 0", True, None, False),
        ("", False, None, False),
    ],
)
def test_exit_status(written, succeeded, signal, out_of_memory):
    found = parse_exit(written)
    assert (found.succeeded, found.signal, "out of memory" in found.text) == (succeeded, signal, out_of_memory)
