"""Reading a job's log and its exit status."""

import subprocess
from types import SimpleNamespace

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.logs import Log, first_traceback
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.status import parse_exit
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.child import Output

TRACEBACK = ["Traceback (most recent call last):", '  File "a.py", line 1', "    boom()", "KeyError: 'first'"]


def log_of(path, text, secrets=()):
    def run(script, _what):
        done = subprocess.run(["/bin/sh", "-c", script], capture_output=True, check=False)
        return Output(done.returncode, done.stdout.decode("utf-8", "surrogateescape"))

    path.write_text(text)
    return Log(SimpleNamespace(shell=SimpleNamespace(run=run), outcome=SimpleNamespace(secrets=secrets)), str(path))


@pytest.mark.parametrize("prefix", ["", "[rank3]: "])
def test_the_first_traceback_is_the_cause(prefix):
    first = [prefix + line for line in TRACEBACK]
    assert first_traceback("\n".join(["step 1", *first, "bye", *TRACEBACK[:3], "ChildFailedError"])) == first


def test_a_deep_traceback_keeps_its_end():
    found = first_traceback("\n".join([TRACEBACK[0], *TRACEBACK[1:3] * 500, TRACEBACK[3]]))
    assert (len(found), found[0], found[-1]) == (60, TRACEBACK[0], TRACEBACK[3])


@pytest.mark.parametrize("before", [0, 480 * 1024 - 10, 512 * 1024 - 50, 2 << 20])
def test_a_traceback_is_found_wherever_the_pieces_end(tmp_path, before):
    log = log_of(tmp_path / "log", "\n".join(["x" * before, *TRACEBACK, *["noise"] * 100_000, "last"]))
    excerpt = log.excerpt(2, traceback=True)
    assert (excerpt["traceback"], excerpt["tail"]) == (TRACEBACK, ["noise", "last"])


def test_the_tail_is_fit_to_show(tmp_path):
    log = log_of(tmp_path / "log", f"10%\r50%\r\n\x1b[31mred\x07\nup\ndown\n{'y' * 999}\n", ["up\ndown"])
    assert log.excerpt(9, traceback=True)["tail"] == ["50%", "red?", "***", "y" * 400]


def test_a_secret_that_the_tail_cuts_in_two_is_not_shown(tmp_path):
    log = log_of(tmp_path / "log", "correct-horse\n" + "x" * (32 * 1024 - 6), ["correct-horse"])
    assert log.excerpt(5, traceback=False)["tail"] == ["...", "x" * 400]


def test_a_line_that_is_written_in_two_parts_still_counts(tmp_path):
    log = log_of(tmp_path / "log", "é" * 400_000 + "\nepo")
    assert not log.shows("^epoch 1")
    with open(log.path, "a") as file:
        file.write("ch 1\n")
    assert log.shows("^epoch 1")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("success exited 0\n", (True, "exited with 0")),
        ("exit-code exited 3\n", (False, "exited with 3")),
        ("success killed TERM\n", (False, "was killed by TERM")),
        ("oom-kill killed KILL\n", (False, "was killed by KILL (out of memory)")),
        ("timeout exited 0\n", (False, "ran out of time")),
        ("", (False, "ended without an exit status")),
    ],
)
def test_parse_exit(written, expected):
    assert parse_exit(written) == expected
