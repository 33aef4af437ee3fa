"""A deployed job that can be held up at each stage of its replacement."""

from lab import wait_for
from lab.replacing import Job, MarkedModules

TOGETHER = {"gpu_fleet_mode": "together", "gpu_job_address": "127.0.0.1"}


class Deployed(Job):
    """A job whose first version has been started. Keywords are options of pct_deploy, as is `devices`."""

    def __init__(self, ansible, module, container, folder, name="train", devices=None, **options):
        super().__init__(container, folder, name)
        self._ansible, self._module = ansible, module
        self._devices = {"devices": devices} if devices else {}
        self.modules = MarkedModules(container.node, name)
        self.deploy_and_start(**options).passed()

    def start_deploy(self, **options):
        """Calls pct_deploy, without waiting."""
        return self._module.start("pct_deploy", **self._options, **options)

    def deploy_and_start(self, **options):
        """Deploys, and then calls pct_job without waiting."""
        return self._module.deploy_and_start(**self._options, **options)

    @property
    def _options(self):
        own = {"job_name": self.name, "src": self.source, "dest": f"/opt/{self.name}", "command": self.command}
        return own | {"containers": [self.container.vmid], "job_settle": 0, **self._devices}

    def start(self, playbook, **variables):
        """Runs a playbook for this job, without waiting."""
        own = {"gpu_containers": [{"vmid": self.container.vmid, **self._devices}], "gpu_job_settle": 0}
        return self._ansible.start(playbook, **{**self.variables, **self.modules.variables, **own, **variables})

    def held_at(self, stage, start):
        """Calls `start`, and returns its playbook or module call once the job waits at the stage's gate."""
        before = len(self.events(stage))
        self.close_gate(stage)
        call = start()
        wait_for(lambda: len(self.events(stage)) > before or has_ended(call), 120, f"the stage {stage}")
        assert len(self.events(stage)) > before, call.output
        return call

    def await_end(self):
        active = f"systemctl show -p ActiveState --value gpuops-job-{self.name}"
        wait_for(lambda: self.container.run(active).stdout.strip() in ("inactive", "failed"), what="the job to end")

    def crash(self):
        self.container.run(f"systemctl kill -s KILL gpuops-job-{self.name}")
        self.await_end()

    def status(self):
        """The job's entry in the report of status.yml."""
        return self.entry_in(self.start("status.yml").passed())

    def entry_in(self, play):
        [job] = [each for each in play.container(self.container.vmid)["jobs"] if each["name"] == self.name]
        return job


def has_ended(call):
    return not call.running() if hasattr(call, "running") else call.process.poll() is not None


def as_ranks(*jobs, **variables):
    """The variables that make these jobs, of one container each, the ranks of one job."""
    entries = [{"vmid": job.container.vmid, "gpu_job_command": job.command} for job in jobs]
    return {"gpu_containers": entries, "gpu_job_settle": 0, **TOGETHER, **variables}
