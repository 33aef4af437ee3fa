"""One target of a module call: a container, or one of its jobs."""

from __future__ import annotations

from collections.abc import Iterable

from .._core.failure import GpuOpsError
from .._core.mask import remember_environment, remember_identifiers
from .._core.outcome import Outcome
from .._core.settings import AUTO, Settings
from .._gpu.driver import NodeView
from .cgroup import Cgroup
from .connection import Connection
from .ctconfig import ContainerConfig
from .reader import Reader
from .secrets import learn_secrets
from .shell import Shell


class Container:
    """Holds together the parts that a step needs: config, settings, shell, reader and outcome.

    A call for several jobs of one container has one of these for each job.
    """

    def __init__(
        self, config: ContainerConfig, settings: Settings, view: NodeView, operator: str, by_pct: bool
    ) -> None:
        self.config = config
        self.vmid = config.vmid
        self.view = view
        self.operator = operator
        self.cgroup = Cgroup(config.vmid)
        self.connection = Connection(config.vmid, settings.probe_timeout, by_pct)
        self.outcome = Outcome(config.vmid, config.name, settings.job.name if settings.named else None)
        self.reader = Reader(config, settings, view, self.connection, self.outcome)
        remember_identifiers([config.name, settings.job.name, *settings.declared])
        remember_environment(settings.job.env or {}, settings.job.public_env or {})

    @property
    def shell(self) -> Shell:
        """The main shell."""
        return self.connection.shell

    @property
    def settings(self) -> Settings:
        """The settings. The reader keeps them, so that it always judges the GPUs that the step means."""
        return self.reader.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self.reader.settings = settings

    def adopt_devices(self, recorded: Iterable[str]) -> None:
        """Narrows the step to a job's recorded GPUs, unless gpu_devices is set.

        Whoever restarts a colleague's job need not know its GPUs, and must not reset the others.
        """
        if not self.settings.devices:
            self.use_devices(recorded)

    def use_devices(self, devices: Iterable[str]) -> None:
        """Narrows the step to these GPUs. Until a job under gpu_devices: auto has got its cards, it means all."""
        self.settings = self.settings._replace(devices=tuple(device for device in devices if device != AUTO))

    def set_scope(self, scope: str | None) -> None:
        """Changes gpu_reset_scope for the rest of the step."""
        self.settings = self.settings._replace(reset=self.settings.reset._replace(scope=scope))

    def connect(self) -> None:
        """Opens the main shell, and learns what must be masked before anything is read."""
        if not self.cgroup.running():
            raise GpuOpsError("container_stopped", f"container {self.vmid} is not running")
        self.connection.open()
        learn_secrets(self.shell)

    def start_over(self, config: ContainerConfig) -> None:
        """Closes the shell and takes a new config, as is needed after a restart of the container."""
        self.close()
        self.config = config
        self.connection = Connection(self.vmid, self.settings.probe_timeout, self.connection.by_pct)
        self.reader = Reader(config, self.settings, self.view, self.connection, self.outcome)

    def close(self) -> None:
        """Closes the shell."""
        self.connection.close()
