"""What the tests of wait.yml, fetch.yml and remove.yml share."""

from tests.lab.deploying import DEST, ByModules

SECRET = "Zq8rT2mW9xLp4Vn7"
AS_ANOTHER_USER = {"ansible_user": "ops", "ansible_become": True}
OUT = f"{DEST}/shared/out"
UNTIL_TOLD = "echo begun $LICENCE; until [ -s /tmp/status ]; do sleep 0.1; done; printf last; exit $(cat /tmp/status)"


def start(module, command=UNTIL_TOLD, **options):
    module("pct_job", command=command, env={"LICENCE": SECRET}, gpus=0, job_settle=0, **options).passed()


def with_shared_path(module, tmp_path):
    """Deployed to the unprivileged container, with one shared path."""
    project = ByModules(module, tmp_path, 201, shared=["out"])
    project.deploy().passed()
    return project
