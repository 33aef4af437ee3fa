"""Reading a job's log and its exit status."""

import subprocess
from types import SimpleNamespace

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core import mask
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.events import parse_exit
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.logs import PIECE_BYTES, Log
from ansible_collections.gpuops.proxmox.plugins.module_utils._watching.progress import read_logs

TRACEBACK = ["Traceback (most recent call last):", '  File "a.py", line 1', "    boom()", "KeyError: 'first'"]


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(mask, "_remembered", set())


class LocalShell:
    """Runs the scripts on this machine, and counts what they print."""

    bytes_read = 0

    def read(self, script, _what, limit=None):
        printed = subprocess.run(["/bin/sh", "-ec", str(script)], capture_output=True, check=True).stdout
        self.bytes_read += len(printed)
        return printed.decode("utf-8", "surrogateescape")


def log_of(path, text, secrets=(), shell=None):
    path.write_text(text)
    mask.remember_secrets(secrets)
    return Log(SimpleNamespace(shell=shell or LocalShell()), str(path))


@pytest.mark.parametrize("before", [0, 480 * 1024 - 10, 512 * 1024 - 50, 2 << 20])
def test_a_traceback_is_found_wherever_the_pieces_end(tmp_path, before):
    log = log_of(tmp_path / "log", "\n".join(["x" * before, *TRACEBACK, *["noise"] * 100_000, "last"]))
    excerpt = log.excerpt(2, traceback=True)
    assert (excerpt["traceback"], excerpt["tail"]) == (TRACEBACK, ["noise", "last"])


@pytest.mark.parametrize("after", range(PIECE_BYTES - 80, PIECE_BYTES + 10, 15))
def test_a_traceback_is_found_where_two_pieces_meet(tmp_path, after):
    assert log_of(tmp_path / "log", "\n".join([*TRACEBACK, "x" * after])).traceback() == TRACEBACK


def test_the_crash_of_a_long_run_is_found_from_the_end(tmp_path):
    shell = LocalShell()
    yesterday = [*TRACEBACK[:3], "OSError: retrying"]
    log = log_of(tmp_path / "log", "\n".join([*yesterday, *["step"] * 4_000_000, *TRACEBACK]), shell=shell)
    assert log.traceback() == TRACEBACK and shell.bytes_read < 3 * PIECE_BYTES


def test_a_missing_log_is_empty(tmp_path):
    log = Log(SimpleNamespace(shell=LocalShell()), str(tmp_path / "none"))
    assert (log.stat(), log.tail(5), log.traceback(), log.shows("a")) == (None, [], [], False)


def test_the_tail_reaches_as_far_back_as_its_lines_need(tmp_path):
    lines = [f"{number:099}" for number in range(20_000)]
    assert log_of(tmp_path / "log", "\n".join(lines)).tail(10_000, most_bytes=4 << 20) == lines[-10_000:]


def test_no_matching_line_is_lost_or_split_between_pieces(tmp_path):
    lines = [f"step {number} é" for number in range(150_000)]
    log = log_of(tmp_path / "log", "\n".join(lines))
    assert list(log.matches(r"^step \d+ é$", 0, log.size())) == lines[::-1]


def test_a_search_resumes_so_that_each_finished_line_counts_once(tmp_path):
    shell = LocalShell()
    log = log_of(tmp_path / "log", "noise\n" * 400_000 + "step 1\nstep 2\rbeat\nstep", shell=shell)

    def read(earlier):
        return read_logs([(log, log.stat())], "^step", earlier, started_at=0).searches

    first = read(())
    again = read(first)
    with open(log.path, "a") as file:
        file.write(" 3\n")
    [later] = read(again)

    assert [first[0].progress.step, later.progress.step] == [2, 3]
    assert again == first
    assert later.offset == log.size()
    assert shell.bytes_read < 2 * PIECE_BYTES


def test_a_line_that_is_longer_than_all_that_is_read_keeps_its_end(tmp_path):
    [line] = log_of(tmp_path / "log", f"{list(range(200_000))} correct-horse\n", ["correct-horse"]).tail(5)
    assert line.endswith("199998, 199999] ***")


def test_the_tail_is_fit_to_show(tmp_path):
    log = log_of(tmp_path / "log", f"10%\r50%\r\n\x1b[31mred\x07\nup\ndown\n{'y' * 999}\n", ["up\ndown"])
    assert log.excerpt(9, traceback=True)["tail"] == ["50%", "red?", "***", "y" * 400]


def test_a_secret_that_the_tail_cuts_in_two_is_not_shown(tmp_path):
    log = log_of(tmp_path / "log", "correct-horse\n" + "x" * (PIECE_BYTES - 6), ["correct-horse"])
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
    assert parse_exit(written)[:2] == expected
