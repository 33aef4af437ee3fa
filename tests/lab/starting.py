"""Starts jobs through the modules, and reads the records that they leave."""

import json

from tests.lab.deploying import STATE, UNIT

LOGS = "/var/log/gpuops/train"


def start_job(module, *containers, **options):
    """Calls pct_job without settling time. Each mapping is the overrides of one container, from 200 up."""
    listed = [{"vmid": vmid, **own} for vmid, own in enumerate(containers, 200)] or [200]
    return module("pct_job", **{"containers": listed, "job_settle": 0, **options})


def seen(call, vmid=200):
    return " ".join(failure["seen"] for failure in call.failures if failure.get("vmid") == vmid)


def history(container):
    return json.loads(container.read(f"{STATE}/history.json"))


def proved(container):
    """Each deployment's verdict, by number."""
    return {deployment["number"]: deployment.get("proved") for deployment in history(container)["deployments"]}


def unit_property(container, name):
    return container.run(f"systemctl show --value -p {name} {UNIT}").stdout.strip()


def main_pid(container):
    return int(unit_property(container, "MainPID"))
