"""Which step is due for which container, and when a node has passed."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.sequence import result_of
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.workflows import WORKFLOWS

from tests.unit.controller import FREE, STAGED, codes, failure, node, result

UNCHANGED = {**STAGED, "needs_switch": False, "needs_restart": False}


def due(progress):
    return [step.name for step in progress.workflow.steps if step.containers(progress)]


@pytest.mark.parametrize("playbook", sorted(set(WORKFLOWS) - {"variables"}))
def test_no_workflow_passes_without_its_first_step(playbook):
    assert codes(node(playbook).final_failures) == ["step_failed"]


@pytest.mark.parametrize("missing", ["reset", "switch", "smoke", "start"])
def test_a_redeploy_passes_only_with_every_step_that_was_due(missing):
    results = {step: result(STAGED | {"has_smoke": True}) for step in ("stage", "reset", "switch", "smoke", "start")}
    assert node("redeploy", **results).final_failures == []

    del results[missing]

    assert [found["seen"] for found in node("redeploy", **results).final_failures] == [
        f"the {missing} step did not run"
    ]


@pytest.mark.parametrize(
    ("progress", "steps"),
    [
        (node("redeploy", stage=result(STAGED)), "stage reset switch start"),
        (node("redeploy", stage=result(UNCHANGED)), "stage start"),
        (node("redeploy", stage=result(STAGED), check_mode=True), "stage reset"),
        (node("redeploy", stage=result(STAGED), switch=result(STAGED, start_included=True)), "stage reset switch"),
        (node("redeploy", stage=result(UNCHANGED), mode="together"), "stage reset launch start"),
        (node("redeploy", stage=result(STAGED), mode="together", decision={"restart": False}), "stage switch start"),
        (node("deploy", stage=result(STAGED)), "stage"),
        (node("deploy", stage=result(STAGED), mode="together"), "stage switch"),
        (node("reset"), "reset"),
        (node("reset", setup={"hooks": {"before_stop": "drain.yml"}}), "look before_stop reset"),
        (node("reset", setup={"containers": []}), ""),
    ],
)
def test_the_steps_that_are_due(progress, steps):
    assert due(progress) == steps.split()


def test_only_containers_that_restart_are_stopped_and_the_start_takes_what_was_switched_to():
    progress = node("redeploy", stage=result(STAGED, UNCHANGED), switch=result({"deployment": {"number": 7}}))

    stopped, started = (progress.workflow.step(name).containers(progress) for name in ("reset", "start"))

    assert [choice.names for choice in stopped] == [(200, "ct0")]
    assert [(each.settings["deployment"], each.settings.get("token")) for each in started] == [(7, "token"), (2, None)]


def test_a_finding_fails_verify_and_not_status():
    held = result({"clean": False, "findings": [failure("memory_held")]})

    assert codes(node("verify", verify=held).final_failures) == ["memory_held"]
    assert node("status", status=held).final_failures == node("verify", verify=result(FREE)).final_failures == []


def test_the_stop_that_the_stage_call_made_is_the_reset_steps_result():
    progress = node("redeploy", stage=result(STAGED, reset=result(FREE, fails="unkillable")))

    assert codes(progress.done_with_stage("reset")["failures"]) == ["unkillable"]
    assert progress.done_with_stage("switch") is None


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
    options = {"reset": {}, "start": {}}
    resume = {"vmid": 200, "name": "ct0", "group": None, "options": options, "failure": failure("job_stalled")}
    steps = {step: result({}) for step in ("watch", "reset", "launch")}

    def outcome(**more):
        return codes(node("watch", decision={"resumes": [resume]}, **steps, **more).final_failures)

    assert outcome() == ["job_stalled"]
    assert outcome(start=result({}, fails="job_exited")) == ["job_stalled", "job_exited"]
    assert outcome(start=result({"job": "running"})) == []
