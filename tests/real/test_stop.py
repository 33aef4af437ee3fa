"""Each real launcher's job saves under a plain stop, which is the control, and then under a reset."""

import pytest

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS, start
from tests.lab.scenery import killed
from tests.real.programs import CONDA, IMPORT_GPU, MPIRUN, PYTHON, REAL

TRAINER = f"{WORKLOADS}/hf_trainer.py /root/out"
LIGHTNING = f"""{IMPORT_GPU}
import os, time, lightning, torch
from lightning.pytorch.callbacks import OnExceptionCheckpoint

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        if index == 2:
            gpu.allocate(self.local_rank, 100)
            os.write(1, b"ready\\n")
        time.sleep(0.1)
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)

lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False, enable_progress_bar=False,
    callbacks=[OnExceptionCheckpoint("/root/out")],
).fit(Model(), torch.utils.data.DataLoader(torch.rand(10**5, 4)))
"""
RANK = f"""case $OMPI_COMM_WORLD_RANK in
0) exec python3 {TRAIN} --checkpoint /root/out/last.pt --checkpoint-seconds 4 --tag saver;;
*) exec python3 {TRAIN} --gpus 1;;
esac
"""
CELL = f"{IMPORT_GPU}gpu.allocate(0, 100)"
OPEN_A_NOTEBOOK = f"""
import json, urllib.request, jupyter_client
kernel = json.load(urllib.request.urlopen("http://127.0.0.1:8888/api/kernels?token=lab", b"{{}}"))
client = jupyter_client.BlockingKernelClient()
client.load_connection_file(jupyter_client.find_connection_file(kernel["id"]))
client.start_channels()
client.wait_for_ready(60)
client.execute_interactive({CELL!r})
"""
CHATTY = f"{TRAIN} --checkpoint /root/out/last.pt --checkpoint-prints 200"
# The command, how many processes say "ready", the one that the control signals, and what it saves.
CASES = {
    "torchrun": (
        f"{PYTHON} -m torch.distributed.run --master-addr 127.0.0.1 {TRAINER}",
        1,
        f"{PYTHON} -u {TRAINER}",
        "checkpoint-*/trainer_state.json",
    ),
    "accelerate": (
        f"{PYTHON} -m accelerate.commands.launch --cpu {TRAINER}",
        1,
        f"{PYTHON} {TRAINER}",
        "checkpoint-*/trainer_state.json",
    ),
    "lightning": (f"{PYTHON} /root/lit.py", 2, f"{PYTHON} /root/lit.py", "on_exception.ckpt"),
    "openmpi": (
        f"{MPIRUN} --allow-run-as-root --oversubscribe --bind-to none -np 2 sh /root/rank.sh",
        2,
        "--tag saver",
        "last.pt",
    ),
    "conda": (
        f"{CONDA} run --no-capture-output -p {REAL}/conda /usr/bin/python3 {CHATTY}",
        1,
        f"^/usr/bin/python3 {TRAIN}",
        "last.pt",
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", ["control", "reset"])
def test_a_real_job_saves(module, node, case, way):
    container, (command, ready, saver, checkpoint) = node[200], CASES[case]
    container.write("/root/lit.py", LIGHTNING)
    container.write("/root/rank.sh", RANK)
    container.run("mkdir /root/out")
    job = start(container, f"env GLOO_SOCKET_IFNAME=lo {command}", ready=ready)

    if way == "control":
        pid = int(container.run('pgrep -of -- "$(cat)"', input=saver).stdout)
        [process] = [each for each in container.processes() if each.pid == pid]
        container.run(f"kill {pid}")
        wait_for(lambda: not process.alive(), 120, "the process that saves to exit")
    else:
        assert not killed(module("pct_gpu_reset").passed())

    assert container.run(f"test -s /root/out/{checkpoint}", check=False).returncode == 0, job.output()


@pytest.mark.parametrize("way", ["control", "reset"])
def test_task_spooler_starts_the_next_run_and_the_reset_says_so(module, node, way):
    container = node[200]
    for name in ("first", "second", "third"):
        job = f"python3 {TRAIN} --tag {name} --load-seconds 1 --checkpoint /root/{name}"
        container.run(f"tsp {job} </dev/null >/dev/null 2>&1")
    wait_for(lambda: "ready" in container.run('cat "$(tsp -o 0)"', check=False).stdout, 60)

    if way == "control":
        container.run('kill "$(tsp -p 0)"')
    else:
        module("pct_gpu_reset").failed("respawned")

    wait_for(lambda: container.run("tsp -s 1").stdout == "running\n", 60)
    assert container.read("/root/first")
    assert container.run("tsp -s 2").stdout == "queued\n"


def test_jupyter_replaces_the_stopped_kernel_and_the_reset_passes(module, node):
    container = node[200]
    server = container.spawn(f"{PYTHON} -m jupyter_server --allow-root --ip 127.0.0.1 --IdentityProvider.token=lab")
    wait_for(lambda: "is running at" in server.output(), 120, "Jupyter")
    container.run(f"{PYTHON} -", input=OPEN_A_NOTEBOOK)
    (stopped,) = container.find("ipykernel_launcher")
    # This holds the verdict back until Jupyter has replaced its kernel.
    start(container, f"{container.python} {TRAIN} --gpus none --checkpoint /tmp/saved --checkpoint-seconds 8")
    assert node.used_mib()[0] == 100

    module("pct_gpu_reset", match=["/tmp/saved"]).passed()

    assert not stopped.alive() and container.find("ipykernel_launcher") and server.alive()
