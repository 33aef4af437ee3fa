"""Finding the traceback that says why a job crashed. The launchers' lines are imitated."""

import itertools
import subprocess
import sys

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.tracebacks import (
    cause_of_crash,
    error_of,
    first_traceback,
)

HEADER = "Traceback (most recent call last):"
TRACEBACK = [HEADER, '  File "a.py", line 1', "    boom()", "KeyError: 'first'"]
VICTIM = [HEADER, '  File "a.py", line 9, in <module>', "    barrier()", "RuntimeError: Connection closed by peer"]
EVALUATION = [f"sample {number} is right" for number in range(400)]
TORCHRUN = [
    "E1225 10:00:01.000000 7 api.py:874] failed (exitcode: -9) local_rank: 1 (pid: 9) of binary: python",
    HEADER,
    '  File "/venv/lib/torch/distributed/launcher/api.py", line 270, in launch_agent',
    "    raise ChildFailedError(",
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    "=" * 60,
    "train.py FAILED",
    "-" * 60,
    "Root Cause (first observed failure):",
    "[0]:",
    "  rank      : 1 (local_rank: 1)",
    "  error_file: <N/A>",
    "  traceback : Signal 9 (SIGKILL) received by PID 9",
    "=" * 60,
]
ACCELERATE = [
    HEADER,
    '  File "/venv/lib/accelerate/commands/launch.py", line 785, in simple_launcher',
    "    raise subprocess.CalledProcessError(returncode=process.returncode, cmd=cmd)",
    "subprocess.CalledProcessError: Command '['python', 'train.py']' returned non-zero exit status 1.",
]
SPAWN = [
    HEADER,
    '  File "/venv/lib/torch/multiprocessing/spawn.py", line 215, in join',
    "    raise ProcessRaisedException(msg, error_index, failed_process.pid)",
    "torch.multiprocessing.spawn.ProcessRaisedException: ",
    "",
    "-- Process 1 terminated with the following error:",
]
DEEPSPEED = [
    "[2026-12-25 10:00:01,100] [ERROR] [launch.py:325:sigkill_handler] ['train.py'] exits with return code = 1"
]
MPIRUN = ["-" * 74, "Primary job  terminated normally, but 1 process returned", "a non-zero exit code."]
STEPS = [f"step {number}" for number in range(400)]


def python_prints(tmp_path, code):
    (tmp_path / "train.py").write_text(code)
    done = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    return done.stderr.splitlines()


def tagged(tag, lines):
    return [tag + line for line in lines]


def interleaved(*ranks):
    return [line for lines in itertools.zip_longest(*ranks) for line in lines if line is not None]


@pytest.mark.parametrize("tag", ["", "[rank3]: "])
def test_the_first_traceback_is_the_cause(tag):
    first = tagged(tag, TRACEBACK)
    assert first_traceback(["step 1", *first, "bye", *TRACEBACK[:3], "ChildFailedError"]) == first


def test_a_deep_traceback_keeps_its_end():
    found = first_traceback([HEADER, *TRACEBACK[1:3] * 500, TRACEBACK[3]])
    assert (len(found), found[0], found[-1]) == (60, HEADER, TRACEBACK[3])


@pytest.mark.parametrize("launcher", [TORCHRUN, ACCELERATE, SPAWN, DEEPSPEED, MPIRUN])
def test_a_launchers_own_lines_are_passed_over_before_and_after(launcher):
    assert first_traceback([*STEPS, *TRACEBACK, *VICTIM, *launcher]) == TRACEBACK
    assert first_traceback([*STEPS, *launcher, *TRACEBACK]) == TRACEBACK


def test_a_rank_that_left_no_traceback_is_explained_by_the_launcher():
    assert error_of(first_traceback([*STEPS, *TORCHRUN])) == "rank 1: Signal 9 (SIGKILL) received by PID 9"


@pytest.mark.parametrize("form", ["[rank{}]: ", "[1,{}]<stderr>:", "node{}: ", "(Worker pid=1{}) ", "[default{}]:"])
def test_tagged_ranks_are_told_apart(form):
    first = tagged(form.format(1), TRACEBACK)
    found = first_traceback(interleaved(first, tagged(form.format(0), VICTIM), STEPS[:9]))
    assert (found, error_of(found)) == (first, "KeyError: 'first'")


def test_untagged_ranks_that_fail_alike_count_once():
    assert first_traceback(interleaved(TRACEBACK, TRACEBACK, STEPS[:9], TRACEBACK)) == TRACEBACK


def test_a_tag_may_hold_a_clock():
    lines = [f"ERROR 12-25 10:00:0{at} [core.py:7] {line}" for at, line in enumerate(TRACEBACK)]
    assert first_traceback(lines) == lines


@pytest.mark.parametrize("tag", ["", "[rank0]: "])
def test_a_progress_bar_is_no_tag(tag):
    first = tagged(tag, TRACEBACK)
    assert first_traceback([f" 50%|#####     | 5/10 [00:05<00:05]{first[0]}", *first[1:]]) == first


@pytest.mark.parametrize(
    "carrier",
    [
        ["ray.exceptions.RayTaskError(KeyError): ray::train() (pid=7, ip=192.0.2.1)", "           ^^^^^^"],
        ["KeyError: Caught KeyError in DataLoader worker process 0.", f"Original {HEADER}"],
    ],
)
def test_an_error_that_is_brought_from_a_worker_is_followed_there(carrier):
    lines = [*VICTIM[:3], *carrier, *TRACEBACK[1:]]
    assert first_traceback([*lines, "bye"]) == lines


def test_a_chain_is_shown_to_the_error_that_ended_the_job(tmp_path):
    lines = python_prints(tmp_path, "try:\n    {}['a']\nexcept KeyError:\n    raise ValueError('no config')\n")
    found = first_traceback([*lines, *TORCHRUN])
    assert "KeyError: 'a'" in found and error_of(found) == "ValueError: no config"


def test_a_script_that_does_not_compile_has_no_header(tmp_path):
    lines = python_prints(tmp_path, "def train(:\n")
    assert HEADER not in lines and first_traceback([*lines, *TORCHRUN]) == lines


def test_an_error_that_python_ignored_is_not_the_cause(tmp_path):
    lines = python_prints(tmp_path, "class A:\n    def __del__(self):\n        1 / 0\nA()\nraise OSError('disk')\n")
    assert error_of(first_traceback(lines)) == "OSError: disk"


def test_a_traceback_that_the_job_survived_is_not_the_cause():
    assert first_traceback([*VICTIM, *STEPS, *TRACEBACK, *TORCHRUN]) == TRACEBACK
    assert "SIGKILL" in error_of(first_traceback([*VICTIM, *STEPS, *TORCHRUN]))


def test_an_error_that_was_caught_and_logged_is_not_the_cause(tmp_path):
    code = """
import sys, traceback
def fetch():
    try:
        1 / 0
    except Exception:
        traceback.print_exc()
fetch()
print("step\\n" * 20, file=sys.stderr)
raise OSError("disk")
"""
    lines = python_prints(tmp_path, code)
    assert error_of(first_traceback(lines)) == "OSError: disk"
    caught = lines[: lines.index("step")]
    assert cause_of_crash([*caught, *STEPS[:30]]) == [], "the job went on, and was then killed"
    assert cause_of_crash([*STEPS, *caught, "exiting"]) == caught
    assert first_traceback([*caught, *STEPS[:30]]) == caught, "it still fails a check, a build or a smoke test"


def test_what_other_ranks_print_as_they_end_does_not_hide_the_cause():
    assert first_traceback([*VICTIM, *STEPS[:100], *TRACEBACK]) == VICTIM


def test_a_log_without_a_traceback_has_none():
    assert first_traceback([*STEPS, "no SyntaxError: here"]) == []


@pytest.mark.parametrize("bystander", [VICTIM, tagged("[rank0]: ", TRACEBACK)])
def test_the_rank_that_was_killed_is_the_cause_and_not_its_neighbours_error(bystander):
    assert error_of(first_traceback([*STEPS, *bystander, *TORCHRUN])).startswith("rank 1: Signal 9")


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("[rank1]:[E102 NCCL.cpp:607] Watchdog caught collective operation timeout: X", "Watchdog caught collective"),
        ("  what():  CUDA error: an illegal memory access", "what(): CUDA error: an illegal"),
    ],
)
def test_the_line_before_an_abort_is_the_cause_and_not_the_signal(line, error):
    aborted = [each.replace("9 (SIGKILL)", "6 (SIGABRT)") for each in TORCHRUN]
    assert error_of(first_traceback([*STEPS, line, "frame #0: c10::Error", *aborted])).startswith(error)


@pytest.mark.parametrize("tag", ["", "[rank0]: "])
@pytest.mark.parametrize("second", ["\\tMissing keys: bias", "Missing keys: bias"])
def test_an_error_of_several_lines_is_whole(tmp_path, tag, second):
    lines = tagged(tag, python_prints(tmp_path, f"raise RuntimeError('Errors in loading:\\n{second}')"))
    assert error_of(first_traceback(lines)) == "RuntimeError: Errors in loading: Missing keys: bias"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="there are no exception groups yet")
def test_an_exception_group_names_its_errors(tmp_path):
    lines = python_prints(tmp_path, "raise ExceptionGroup('tasks', [OSError('disk'), KeyError(1)])")
    error = error_of(first_traceback([*lines, *TORCHRUN]))
    assert error == "ExceptionGroup: tasks (2 sub-exceptions); OSError: disk; KeyError: 1"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(("signal", "report"), [("SEGV", "Segmentation fault"), ("ABRT", "Aborted")])
def test_a_shells_report_of_a_fault_is_a_cause(shell, signal, report):
    script = f"ulimit -c 0; sh -c 'kill -{signal} $$'; echo done"
    said = subprocess.run([shell, "-c", script], capture_output=True, text=True, check=True, env={"PATH": "/bin"})
    assert report in error_of(cause_of_crash([*STEPS, *said.stderr.splitlines(), "done"]))
    assert not cause_of_crash([*STEPS, f"sample 7 failed: {report}", f"{report} 3 requests", "done"])
