"""Which traps of a script make a reset ask first."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import ResetSettings
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.policy import Policy
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.tree import Tree
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.doubts import doubts_about
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.job import jobs_of
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.plan import make_plan

from tests.unit.tables import INIT, VMID, handling, process


def settings_asked_for(table, text=""):
    [job] = jobs_of(make_plan([INIT, *table], Policy(VMID), {}).victims, ResetSettings())
    return [dict(doubt.steps[0][1]) for doubt in doubts_about(job, Tree(table), lambda _: text)]


@pytest.mark.parametrize(
    ("text", "handled", "setting"),
    [
        ("trap 'kill -USR1 $pid; wait $pid' TERM", "USR1", {"gpu_reset_signal": "USR1"}),
        ('trap "kill -s SIGINT $pid" INT SIGTERM', "INT", {"gpu_reset_signal": "INT"}),
        ("pass() {\n  kill -10 ${pid}\n}\ntrap 'rm x' EXIT\ntrap pass 15", "USR1 TERM", {"gpu_reset_signal": "USR1"}),
        ("trap 'touch STOP; wait' TERM", "INT", {"gpu_reset_signal_to": r"run\.sh"}),
        ("", "USR2", {"gpu_reset_signal": "USR2"}),
        ("trap 'rm -r $tmp' EXIT", "INT USR1", None),
        ("trap 'rm -r $tmp' EXIT TERM", "INT", None),
        ("trap 'kill $pid; wait $pid' TERM", "INT", None),
        ("trap 'kill -9 0' TERM", "INT", None),
        ("trap 'kill -USR1 $pid' TERM", "INT", None),
        ("# trap 'kill -USR1 $pid' TERM\ntrap : EXIT", "USR1", None),
    ],
)
def test_only_a_trap_that_may_make_the_job_save_is_a_doubt(text, handled, setting):
    script = process(2, 1, "bash run.sh", handled_signals=handling("TERM", *["VTALRM"] * ("EXIT" in text)))
    worker = process(3, 2, "python3 train.py", [0], handled_signals=handling(*handled.split()))

    assert settings_asked_for([script, worker], text) == ([setting] if setting else [])


@pytest.mark.parametrize(
    ("tracer", "handled", "doubts"), [("gdb", "TERM", 1), ("gdb", "INT", 0), ("strace", "TERM", 0)]
)
def test_a_debugger_is_a_doubt_only_for_a_job_that_could_save(tracer, handled, doubts):
    worker = process(3, 1, "python3 train.py", [0], handled_signals=handling(handled), tracer=1004)

    assert len(settings_asked_for([worker, process(4, 1, f"{tracer} -p 3")])) == doubts
