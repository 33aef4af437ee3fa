"""Which step is due for which container, and when a node has passed."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.node_run import result_of
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.workflows import (
    WORKFLOWS,
    final_failures,
    workflow_of,
)

from tests.unit.controller import FREE, STAGED, codes, failure, node, result

UNCHANGED = {**STAGED, "needs_switch": False, "needs_restart": False}


def due(progress):
    return [step.name for step in workflow_of(progress).steps if step.containers(progress)]


@pytest.mark.parametrize("playbook", sorted(set(WORKFLOWS) - {"variables"}))
def test_no_workflow_passes_without_its_first_step(playbook):
    assert codes(final_failures(node(playbook))) == ["step_failed"]


@pytest.mark.parametrize("missing", ["reset", "switch", "launch", "start"])
def test_a_redeploy_passes_only_with_every_step_that_was_due(missing):
    results = {step: result(STAGED) for step in ("stage", "reset", "switch", "launch", "start")}
    assert final_failures(node("redeploy", mode="together", **results)) == []

    del results[missing]

    [found] = final_failures(node("redeploy", mode="together", **results))
    assert found["seen"] == f"the {missing} step did not run to its end"


@pytest.mark.parametrize(
    ("progress", "steps"),
    [
        (node("redeploy", stage=result(STAGED)), "stage replace"),
        (node("redeploy", stage=result(UNCHANGED)), "stage replace"),
        (node("redeploy", stage=result(STAGED), check_mode=True), "stage replace"),
        (node("redeploy", stage=result(UNCHANGED), check_mode=True), "stage"),
        (node("redeploy", stage=result(STAGED), mode="together"), "stage reset switch launch start"),
        (node("redeploy", stage=result(STAGED), mode="together", decision={"restart": False}), "stage start"),
        (node("deploy", stage=result(STAGED)), "stage"),
        (node("deploy", stage=result(STAGED), mode="together"), "stage switch"),
        (node("reset"), "reset"),
        (node("reset", setup={"hooks": {"before_stop": "drain.yml"}}), "look before_stop reset"),
        (node("reset", setup={"containers": []}), ""),
    ],
)
def test_the_steps_that_are_due(progress, steps):
    assert due(progress) == steps.split()


def test_only_containers_that_restart_are_stopped():
    progress = node("redeploy", stage=result(STAGED, UNCHANGED))

    targets = workflow_of(progress).step("replace").containers(progress)

    assert ["stop" in target.request.phases for target in targets] == [True, False]


def test_a_finding_fails_verify_and_not_status():
    held = result({"clean": False, "findings": [failure("memory_held")]})

    assert codes(final_failures(node("verify", verify=held))) == ["memory_held"]
    assert final_failures(node("status", status=held)) == final_failures(node("verify", verify=result(FREE))) == []


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ({}, "step_failed"),
        ({"failed": True, "failures": []}, "step_failed"),
        ({"unreachable": True, "msg": "no route"}, "unreachable"),
        ({"failed": True, "module_stderr": "Timeout (0:10:00)!\nThread 0x7f"}, "timeout"),
    ],
)
def test_anything_but_a_whole_answer_is_a_failure(answer, code):
    assert codes(result_of("reset", answer)["failures"]) == [code]


def test_a_stalled_job_stays_a_failure_until_its_resume_is_proved():
    resume = {"vmid": 200, "name": "ct0", "failure": failure("job_stalled")}

    def outcome(**more):
        return codes(final_failures(node("watch", decision={"resumes": [resume]}, watch=result({}), **more)))

    assert outcome() == ["job_stalled"]
    assert outcome(resume=result({"reached": "verify"})) == ["job_stalled"]
    assert outcome(resume=result({"reached": "launch"}, fails="job_exited")) == ["job_stalled", "job_exited"]
    assert outcome(resume=result({"reached": "prove"})) == []
