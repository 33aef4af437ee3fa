"""The watch leaves real programs alone while they work, and resumes them when their declared progress stops."""

from lab import wait_for
from lab.common import REPOSITORY
from tests.lab.harness import WORKLOADS
from tests.lab.watching import STEPS, await_state, job_options, log_path, look, plan, start_job, trip
from tests.real.programs import CONDA, IMPORT_GPU, PYTHON, REAL

LIMITS = {"watch_stall": 3, "watch_startup": 3, "watch_restarts": 1}
SLOW_START = {"start_timeout": 300, "resume_args": None}
BAR = r"[0-9]+/[0-9]+ \["
FINITE_GRADIENT = "'grad_norm': '?[0-9]"
TRAINER = f"""{IMPORT_GPU}
import os, time, torch, transformers

class Model(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.05)
        if os.path.exists("/tmp/train.trip"):
            os.unlink("/tmp/train.trip")
            time.sleep(3600)
        return {{"loss": super().forward(x).pow(2).mean() * float("nan" if os.path.exists("/tmp/nan") else 1)}}

gpu.allocate(0, 256)
settings = transformers.TrainingArguments("out", max_steps=10**6, logging_steps=5, use_cpu=True, report_to=[])
transformers.Trainer(Model(4, 1), settings, train_dataset=[{{"x": torch.randn(4)}}] * 99).train()
"""


def why_left_alone(module):
    await_state(module, "stalled", **LIMITS)
    decision = plan(module, **LIMITS)
    assert not decision.resumes
    return decision.failures[0]["seen"]


def await_resume(module, **options):
    wait_for(lambda: plan(module, **LIMITS, **options).resumes, 60, "the decision to resume")


def test_lightnings_default_bar(module, node):
    start_job(module, node[200], command=[PYTHON, f"{WORKLOADS}/fit.py"], ready="^training", **SLOW_START)

    seen = why_left_alone(module)
    assert "silence alone" in seen
    assert 'gpu_watch_files: ["lightning_logs/version_*/' in seen
    assert look(module, watch_files=["lightning_logs"], watch_stall=30)["state"] == "progressing"

    trip(node[200])
    await_resume(module, watch_files=["lightning_logs"])


def test_the_trainers_bar_and_a_loss_of_nan(module, node):
    container = node[200]
    container.write("/root/main.py", TRAINER)
    start_job(module, container, command=[PYTHON, "main.py"], ready="'loss'", **SLOW_START)
    assert look(module, watch_progress=FINITE_GRADIENT, **LIMITS)["state"] == "progressing"

    container.write("/tmp/nan", "")
    await_resume(module, watch_progress=FINITE_GRADIENT)
    assert look(module, watch_progress=BAR, **LIMITS)["state"] == "progressing"

    trip(container)
    await_resume(module, watch_progress=BAR)


def test_conda_run(module, node):
    command = [CONDA, "run", "-p", f"{REAL}/conda", *job_options(node[200])["command"]]
    started = start_job(module, node[200], command=command, ready=None, **SLOW_START)
    assert "--no-capture-output" in " ".join(started.container()["notes"])
    assert "silence alone" in why_left_alone(module)

    trip(node[200])
    await_resume(module, watch_files=["/tmp/train.json"])


def test_the_logrotate_recipe(module, node):
    container = node[200]
    recipe = (REPOSITORY / "examples/logrotate.conf").read_text()
    container.write("/root/recipe", recipe.replace("size 1G", "size 1"))
    rotate = "logrotate --state /root/state /root/recipe"
    start_job(module, container, "--step-seconds", "2")
    wait_for(lambda: "step 3" in container.read(log_path()))
    look(module, watch_progress=STEPS)

    container.run(rotate)

    assert "step 3" in container.run("zcat /var/log/gpuops/train/*.log.1.gz").stdout
    assert look(module, watch_progress=STEPS, **LIMITS)["state"] == "progressing"
    trip(container)
    container.run(rotate)
    await_resume(module, watch_progress=STEPS)
