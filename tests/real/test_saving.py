"""The lines of docs/resetting.md make real programs save, and a reset waits for real saves and tasks."""

import re

import pytest

from lab.common import REPOSITORY
from tests.lab.harness import start
from tests.lab.scenery import killed
from tests.real.programs import IMPORT_GPU, PYTHON

MANUAL = dict(
    re.findall(r"(?ms)^\*\*([^*]+)\*\*[^\n]*\n\n```python\n(.*?)^```", (REPOSITORY / "docs/resetting.md").read_text())
)
STEP = f"""{IMPORT_GPU}
import functools, os, signal, threading, time
os.chdir("/root")
os.makedirs("checkpoints", exist_ok=True)

@functools.cache
def begin():
    gpu.allocate(0, 100)
    os.write(1, b"ready\\n")

def train_step(*_):
    begin()
    time.sleep(0.1)
"""
PYTORCH = """
import torch
model, loader = torch.nn.Linear(4, 1), range(10**6)
"""
LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        train_step()
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)
"""
TRAINER = """
import torch, transformers
class Model(torch.nn.Linear):
    def forward(self, x):
        train_step()
        return {"loss": super().forward(x).sum()}
"""
OPTUNA = """
import optuna
signal.signal(signal.SIGINT, signal.default_int_handler)  # the lab starts it in the background, where INT is ignored
def objective(trial):
    while True:
        train_step()
"""
TRIAL = "optuna.load_study(study_name='lr', storage='sqlite:///checkpoints/study.db').trials[0]"
# The code before and after the manual's lines, and a check of what was saved.
CASES = {
    "PyTorch": (PYTORCH, "", "test -s checkpoints/last.pt"),
    "Lightning": (
        LIGHTNING,
        "lightning.Trainer(callbacks=callbacks).fit(Model(), torch.utils.data.DataLoader(torch.rand(10**5, 4)))",
        "test -s checkpoints/on_exception.ckpt",
    ),
    "Hugging Face's Trainer": (
        TRAINER,
        "transformers.Trainer(Model(4, 1), arguments, train_dataset=[{'x': torch.rand(4)}] * 10**5).train()",
        "test -s checkpoints/checkpoint-*/trainer_state.json",
    ),
    "Optuna": (OPTUNA, "", f"{PYTHON} -c \"import optuna; assert {TRIAL}.state.name == 'FAIL'\""),
}
SLOW_DISK = """
import torch
class SlowDisk:
    def __init__(self):
        self.file = open("checkpoints/last.pt", "wb")
        self.flush = self.file.flush
    def write(self, data):
        time.sleep(len(data) / 2**24)
        return self.file.write(data)
weights = [torch.ones(2**20) for _ in range(32)]
signal.signal(signal.SIGTERM, lambda *_: (torch.save(weights, SlowDisk()), sys.exit(143)))
while True:
    train_step()
"""
CELERY = """
import celery, celery.signals
folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), "/root/queue")
app = celery.Celery(broker="filesystem://", broker_transport_options=folders)

@app.task(name="work")
def work():
    begin()
    while not os.path.exists("asked"):
        time.sleep(0.05)
    time.sleep(7)
    open("done", "w")

celery.signals.worker_shutting_down.connect(lambda **_: open("asked", "w"), weak=False)
os.mkdir("queue")
work.delay()
app.worker_main(["worker", "--concurrency=2", "--without-mingle", "--without-gossip", "--without-heartbeat"])
"""


def run(container, *code):
    container.write("/root/job.py", "\n".join([STEP, *code]))
    return start(container, f"env HF_HUB_OFFLINE=1 {PYTHON} /root/job.py")


@pytest.mark.parametrize("case", CASES)
def test_the_manuals_lines_save(module, node, case):
    before, after, check = CASES[case]
    job = run(node[200], before, MANUAL[case], after)

    done = module("pct_gpu_reset", signal="INT" if case == "Optuna" else "TERM").passed()

    assert not killed(done)
    assert node[200].run(f"cd /root; {check}", check=False).returncode == 0, job.output()


def test_a_torch_save_that_outlasts_the_grace_is_whole(module, node):
    """The slow disk is simulated: 128 MiB take 8 s."""
    run(node[200], SLOW_DISK)

    assert not killed(module("pct_gpu_reset", grace=1).passed())

    node[200].run(
        f"{PYTHON} -c \"import torch; assert len(torch.load('/root/checkpoints/last.pt')) == 32\"", timeout=120
    )


def test_a_celery_worker_finishes_a_task_that_needs_most_of_the_grace(module, node):
    job = run(node[200], CELERY)

    module("pct_gpu_reset", grace=12).passed()

    assert node[200].run("test -e /root/done", check=False).returncode == 0, job.output()
