"""logs.yml lists a job's runs, and shows or saves their logs."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from lab import wait_for
from tests.lab.deploying import LOG, listing, seen
from tests.lab.harness import TRAIN

SECRET = "Zq8rT2mW9xLp4Vn7"
AS_ANOTHER_USER = {"ansible_user": "ops", "ansible_become": True}
COUNTS = "for step in $(seq 100); do echo step $step; done; echo with $LICENCE; exit 3"


def crash(module, **options):
    module("pct_job", command=COUNTS, env={"LICENCE": SECRET}, **options).failed("job_exited")


def lines(call):
    return [line for log in call.container()["logs"] for line in log["lines"]]


def test_runs_are_listed_and_any_of_their_logs_is_shown(module, node):
    crash(module)
    module("pct_job", command=["python3", TRAIN], extra_args="--tag first", job_settle=0).passed()
    module("pct_gpu_reset", operator="night-shift").passed()
    module("pct_job", job_settle=0).passed()

    latest = module("pct_logs").passed()

    runs = latest.container()["runs"]
    assert [(run["number"], run["deployment"], run["arguments"], run["outcome"]) for run in runs] == [
        (3, 2, "", "running"),
        (2, 2, "--tag first", "stopped"),
        (1, 1, "", "crashed"),
    ]
    assert runs[1]["detail"] == "by night-shift" and "exited with 3" in runs[2]["detail"]
    assert runs[2]["started_at"] <= runs[2]["ended_at"] <= runs[1]["started_at"] and runs[0]["ended_at"] is None
    assert latest.container()["logs"][0]["path"] == node[200].run(f"readlink -e {LOG}").stdout.strip()
    assert not latest.changed

    assert lines(module("pct_logs", logs_run=1, logs_lines=2).passed()) == ["step 100", "with ***"]
    by_name = os.path.basename(runs[2]["log"])
    matching = module("pct_logs", logs_run=by_name, logs_match="^step .*7$", logs_lines=2).passed()
    assert lines(matching) == ["step 87", "step 97"] and matching.container()["logs"][0]["more"]
    assert lines(module("pct_logs", logs_run="all", logs_match="^with").passed()) == ["with ***"]
    assert "the last run is number 3" in seen(module("pct_logs", logs_run=4).failed("bad_input"), 200)


def test_a_job_that_ran_nowhere_fails_and_names_those_that_did(module, node):
    crash(module, job_name="sweep")
    assert "sweep" in seen(module("pct_logs").failed("no_job"), 200)
    some = module("pct_logs", containers=[200, 201], job_name="sweep").passed()
    assert "never been started" in some.container(201)["notes"][0]


def test_a_log_is_saved_whole_and_masked(ansible, module, node, tmp_path):
    crash(module, containers=[201])
    node[201].run(rf"printf '10%%\r50%% \377\n{SECRET}' >>{LOG}")
    written = node[201].run(f"readlink {LOG}").stdout.strip()
    saved = tmp_path / "out/pve1/201/train" / written
    options = {"containers": [201], "folder": tmp_path, "logs_dest": "out"}

    assert module("pct_logs", check_mode=True, **options).passed().changed and not (tmp_path / "out").exists()
    play = ansible("logs.yml", cwd=tmp_path, gpu_only=201, gpu_logs_dest="out", **AS_ANOTHER_USER).passed()

    steps = "".join(f"step {number}\n" for number in range(1, 101)).encode()
    assert saved.read_bytes() == steps + b"with ***\n10%\r50% \xff\n***"
    assert f"Saved run 1 in 201 as {saved}" in play.output and "step 100" in play.output and SECRET not in play.output
    assert play.container(201)["logs"][0]["saved_as"] == str(saved)
    assert (saved.stat().st_mode & 0o777, os.listdir(saved.parent), listing(node, "/var/tmp")) == (0o600, [written], [])
    assert not module("pct_logs", **options).passed().changed
    module("pct_logs", **{**options, "logs_dest": saved}).failed("bad_input")


def peak_mib(pid):
    """The most memory that a process has held so far, or 0 once it has gone."""
    with suppress(OSError, IndexError):
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
    return 0


def peaks_of_saving(module, node, folder, mib):
    """Fills the log to that size, searches and saves it, and returns the peak MiB of the node and the controller."""
    node[200].run(f"seq -f 'step %.0f, loss 0.693, lr 0.0003, 8192 tokens/s' 1e9 | head -c {mib}M >{LOG}", timeout=600)
    call = module.start("pct_logs", logs_dest=folder, logs_match="^step 1,")
    # Its wrappers, and a child that has not yet become pct, have the same words in their command lines.
    pythons = wait_for(lambda: [found for found in node.find("modules.pct_logs") if found.title == "python3"])
    on_node = min(pythons, key=lambda found: found.pid)
    peaks = [0, 0]
    while call.running():
        peaks = [max(peak, peak_mib(pid)) for peak, pid in zip(peaks, (on_node.host_pid, call.process.pid))]
        time.sleep(0.01)
    [log] = call.passed().container()["logs"]
    assert os.path.getsize(log["saved_as"]) == mib << 20 and len(log["lines"]) == 1
    return peaks


def test_a_large_log_takes_no_more_memory_than_a_small_one(module, node, tmp_path):
    crash(module)
    small, large = (peaks_of_saving(module, node, tmp_path, mib) for mib in (10, 60))
    assert all(0 < more < less + 10 for less, more in zip(small, large)), (small, large)


def test_one_call_saves_the_logs_of_several_jobs(module, tmp_path):
    for name in "ab":
        module("pct_job", job_name=name, command=f"echo output of {name}", gpus=0, job_settle=0).passed()

    module("pct_logs", containers=[{"vmid": 200, "job_name": name} for name in "ab"], logs_dest=tmp_path).passed()

    saved = {path.parent.name: path.read_text() for path in tmp_path.glob("pve1/200/*/*.log")}
    assert saved == {"a": "output of a\n", "b": "output of b\n"}
