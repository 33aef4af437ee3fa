"""gpu_reset_scope: job, for jobs that share a GPU on purpose."""

from lab import wait_for
from tests.lab.harness import TRAIN, alive, train
from tests.lab.scenery import holding, is_active, service


def test_only_the_named_job_goes_and_the_other_holders_are_named(module, node):
    container = node[200]
    for name in ("chat", "embed"):
        service(container, f"gpuops-job-{name}", f"{container.python} {TRAIN} --gpus 1 --tag {name}")
    others = [train(container, "--gpus 1 --tag by-hand"), train(node[202])]
    wait_for(lambda: node.used_mib()[1] == 4 * 1024, 60)
    options = {"scope": "job", "job_name": "chat", "match": ["train.py"]}

    planned = module("pct_gpu_reset", check_mode=True, **options).passed().container()
    done = module("pct_gpu_reset", **options).passed().container()

    assert planned["units"] == done["units"] == ["gpuops-job-chat.service"] and len(planned["stopped"]) == 1
    assert all(alive(*others)) and is_active(container, "gpuops-job-embed") and not container.find("--tag chat")
    assert (done["clean"], done["only_job"], len(done["holders"])) == (False, "chat", 3)
    assert any("--tag embed" in note and "in container 202" in note for note in done["notes"])


def test_it_fails_while_the_job_holds_memory_or_the_gpus_cannot_be_read(module, node):
    container = node[200]
    service(container, "gpuops-job-train", f"{container.python} {TRAIN}")
    holding(node, 0)
    container.run("mkdir -p /var/lib/gpuops/train")

    unknown = module("pct_gpu_reset", scope="job", job_name="trian").failed("no_job")
    assert "(jobs: train)" in unknown.failures[0]["seen"]

    module("pct_gpu_reset", scope="job", protect=["train.py"]).failed("protected_holder")
    node.fault("all", linger=3600)
    module("pct_gpu_reset", scope="job", grace=0, timeout=1).failed("memory_unowned")
    node.fault(200, stdout="", rc=0)
    module("pct_gpu_reset", scope="job").failed("empty_output")
