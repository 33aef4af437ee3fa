"""Replaces the call to the node, and nothing else, with answers from a script. Ansible loads it before it forks."""

import base64
import json
import os
import signal
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.plugins.callback import CallbackBase

FOLDER = Path(os.environ["SCRIPTED_NODE"])
REAL_CALL = ActionBase._execute_module
REAL_COMMAND = ActionBase._low_level_execute_command
FREE = {"clean": True, "gpus": [{"index": 0, "uuid": "GPU-0", "before_mib": None, "used_mib": 0}], "holders": []}
DEPLOYMENT = {"number": 2, "previous": 1, "files": [], **dict.fromkeys(("release", "revision", "dirty", "by", "at"))}
STAGED = {
    "staged": {"number": 2, "code": "c0de", "lineups": []},
    "deployment": DEPLOYMENT,
    "needs_switch": True,
    "changed": True,
}
RESTARTING = {"needs_restart": True, "up_to_date": False, "rank_env": {}, "address": "192.0.2.1"}
STARTED = {"deployment": DEPLOYMENT, "job": "running", "log_path": "/log", "changed": True}
FACTS = {
    "look": {**FREE, "clean": False, "changed": True},
    "reset": {**FREE, "changed": True},
    "read": {**FREE, "findings": []},
    "stage": {**STAGED, **RESTARTING},
    "deploy": STAGED,
    "switch": STAGED,
    "launch": {"changed": True},
    "start": STARTED,
    "replace": {**FREE, **STARTED},
}


def call_of(module, options, check_mode):
    """What the module is asked to do, in the script's words. Nodes that go together get a replacement in parts."""
    state = options.get("state")
    if module == "pct_job" and state in ("replaced", "resumed"):
        parts = {"stop verify": "reset", "switch smoke": "switch", "launch": "launch", "prove": "start"}
        return parts.get(" ".join(request_in(options)["phases"]), "replace")
    if module == "pct_gpu_reset":
        return "look" if check_mode else "reset"
    if module == "pct_deploy":
        return {"staged": "stage", "present": "deploy", "switched": "switch"}[state]
    if module == "pct_job":
        return "smoke" if state == "tested" else "start"
    return {"pct_gpu_info": "read"}.get(module, module.removeprefix("pct_"))


def request_in(options):
    return options["targets"][0]["request"]


def job_of(target):
    settings = target["settings"]
    return {"job_name": settings.get("job", {}).get("name", "train")} if settings.get("named") else {}


def scripted(node, call, options):
    """Logs the call. The script has one answer for a call, or a list of them for the first, the second and so on."""
    log = FOLDER / f"{node}.calls"
    with log.open("a") as file:
        print(json.dumps({"call": call, **options}), file=file)
    answers = json.loads((FOLDER / "script.json").read_text()).get(node, {}).get(call, {})
    if not isinstance(answers, list):
        return answers
    return answers[sum(json.loads(line)["call"] == call for line in log.read_text().splitlines()) - 1]


def call_node(self, module_name=None, module_args=None, task_vars=None, **more):
    if not str(module_name).startswith("gpuops.proxmox."):
        return REAL_CALL(self, module_name=module_name, module_args=module_args, task_vars=task_vars, **more)
    from ansible_collections.gpuops.proxmox.plugins.module_utils._core.request import Request

    options = {**module_args, **json.loads(base64.b64decode(module_args["sealed"]))}
    for target in options["targets"]:
        target["request"] = target["request"] and Request(*target["request"])._asdict()
    call = call_of(module_name.rpartition(".")[2], options, self._task.check_mode)
    answer = scripted(task_vars["inventory_hostname"], call, options)
    if answer == "unreachable":
        raise AnsibleConnectionFailure("no route to host")
    if answer == "hangs":  # until the step's deadline, which is brought forward
        assert signal.alarm(1) > 0
        signal.pause()
    if "crash" in answer:
        return {"failed": True, "msg": "MODULE FAILURE", "module_stderr": answer["crash"]}
    facts = {"changed": False, "notes": [], "failures": [], **FACTS.get(call, {}), **answer}
    if options.get("state") in ("replaced", "resumed") and "fails" not in facts:
        request = request_in(options)
        facts["reached"] = request["phases"][-1]
        if request["purpose"] == "undo":
            back = {"rolled_back_to": 1} if facts["reached"] == "prove" else {}
            facts = {"changed": True, "notes": [], "failures": [], "reached": facts["reached"], **back}
    if "fails" in facts:
        facts["failures"] = [{"code": facts.pop("fails"), "seen": "as scripted", "advice": "Mend it."}]
        facts.pop("job", None)
    containers = [
        {"vmid": target["container"], "name": "ct", **job_of(target), **facts} for target in options["targets"]
    ]
    failures = [{"vmid": each["vmid"], **found} for each in containers for found in each["failures"]]
    result = {"changed": facts["changed"], "containers": containers, "failures": failures, "seconds": 0.1}
    return {**result, "failed": True, "msg": failures[0]["code"]} if failures else result


def run_command(self, *arguments, **keywords):
    """The scripted node has no progress to show, and no folder for uploads."""
    if self._task.action.startswith("gpuops.proxmox."):
        return {"rc": 0, "stdout": "", "stderr": ""}
    return REAL_COMMAND(self, *arguments, **keywords)


ActionBase._execute_module = call_node
ActionBase._low_level_execute_command = run_command


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "scripted_node"
