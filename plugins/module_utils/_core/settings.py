"""All that a module is told about one job or one container. The controller has parsed and checked every value."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .request import Request
from .values import Command

AUTO = "auto"  # as gpu_devices
MOST_IDLE_MIB = 16  # more than a healthy card idles at, less than any job
PROBE_TRIES = 3
PROBE_PAUSE_SECONDS = 2


class FileSpec(NamedTuple):
    """An entry of gpu_deploy_files."""

    src: str
    dest: str
    mode: str | None
    owner: str | None


class AttachSettings(NamedTuple):
    """Which cards a container is to have."""

    cards: tuple[str, ...] = ()
    restart: bool = False
    state: str = "present"


class ResetSettings(NamedTuple):
    """Which processes a reset stops, and how."""

    scope: str | None = None
    match: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    spare: tuple[str, ...] = ()
    signal: str = "TERM"
    signal_to: tuple[str, ...] = ()
    grace: float = 30
    timeout: float = 120
    force: bool = False


class VerifySettings(NamedTuple):
    """When a GPU counts as free."""

    max_used_mib: int = 0
    gpu_count: int | None = None
    settle: float = 0
    holders_only: bool = False
    cuda: bool = True


class DeploySettings(NamedTuple):
    """What is shipped, where it goes, and how it is checked."""

    src: str | None = None
    dest: str | None = None
    files: tuple[FileSpec, ...] = ()
    shared: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_mib: int = 200
    build: Command | None = None
    build_timeout: float = 1800
    check: Command | None = None
    check_timeout: float = 120
    transfer_timeout: float = 600
    keep: int = 5


class JobSettings(NamedTuple):
    """What the job is, and how its start is proved. None leaves a value as it is recorded."""

    name: str = "train"
    command: Command | None = None
    extra_args: Command | None = None
    resume_args: Command | None = None
    resume: bool | None = None
    service: bool | None = None
    venv: str | None = None
    chdir: str | None = None
    env: dict[str, str] | None = None
    public_env: dict[str, str] | None = None
    user: str | None = None
    smoke: Command | None = None
    smoke_timeout: float = 120
    wait: bool = True
    start_timeout: float = 300
    gpus: int | None = None
    ready: str | None = None
    probe: Command | None = None
    settle: float = 10
    address: str | None = None


class WatchSettings(NamedTuple):
    """When a job counts as stalled, and what is done about it."""

    stall: float = 900
    startup: float | None = None
    progress: str | None = None
    files: tuple[str, ...] = ()
    probe_timeout: float = 30
    restarts: int = 0


class HoldSettings(NamedTuple):
    """A hold to place, lift or override."""

    duration: float | None = None
    reason: str | None = None
    override: bool = False


class LogsSettings(NamedTuple):
    """Which log to show or save."""

    run: str = "latest"
    lines: int = 40
    match: str | None = None
    dest: str | None = None


class ExecSettings(NamedTuple):
    """The command to run as the job would."""

    command: Command | None = None
    timeout: float = 120


class WaitSettings(NamedTuple):
    """How long to wait for a job's end."""

    timeout: float | None = None


class FetchSettings(NamedTuple):
    """Which of a job's files to copy, and where to."""

    paths: tuple[str, ...] = ()
    dest: str = "results"


class Settings(NamedTuple):
    """Everything that is set for one job, or for a whole container."""

    devices: tuple[str, ...] = ()
    probe_timeout: float = 30
    lock_timeout: float = 180
    stacks: bool = False
    deployment: str | None = None
    attach: AttachSettings = AttachSettings()
    reset: ResetSettings = ResetSettings()
    verify: VerifySettings = VerifySettings()
    deploy: DeploySettings = DeploySettings()
    job: JobSettings = JobSettings()
    watch: WatchSettings = WatchSettings()
    hold: HoldSettings = HoldSettings()
    logs: LogsSettings = LogsSettings()
    exec: ExecSettings = ExecSettings()
    wait: WaitSettings = WaitSettings()
    fetch: FetchSettings = FetchSettings()
    auto_devices: bool = False  # gpu_devices is auto, and the node fills in `devices`
    typed: tuple[str, ...] = ()  # the variables that -e asks for, which must not be ignored
    named: bool = False  # whether the call is for the job `job.name`, and not for the whole container
    declared: tuple[str, ...] = ()  # the names of the container's declared jobs
    spared: tuple[str, ...] = ()  # the other declared jobs, which a call for one job never stops
    of_jobs: Mapping[str, Settings] = {}  # in a call for the whole container, the settings of each declared job

    @property
    def shares_gpus(self) -> bool:
        """Whether other jobs may keep running on this job's GPUs."""
        return self.reset.scope == "job" or bool(self.spared)

    @property
    def stops_only_its_job(self) -> bool:
        """Whether a stop is for the job's own units, and for no other holder of its GPUs."""
        return self.reset.scope == "job" or (self.named and self.reset.scope is None)

    def of_job(self, name: str) -> Settings:
        """Returns the settings of one of the container's jobs. A job that is not declared gets the container's."""
        if self.named:
            return self
        undeclared = self._replace(job=self.job._replace(name=name), named=True, spared=self.declared, of_jobs={})
        return self.of_jobs.get(name, undeclared)._replace(typed=self.typed)


class Target(NamedTuple):
    """A container as the user named it, by VMID or name, with the settings of one of its jobs or of all."""

    container: int | str
    settings: Settings
    request: Request | None = None  # for pct_job


def as_json(settings: Any) -> dict[str, Any]:
    """Writes settings as plain values, and leaves out the defaults."""
    fields = {name: value for name, value in settings._asdict().items() if value != settings._field_defaults[name]}
    if "of_jobs" in fields:
        fields["of_jobs"] = {name: as_json(own) for name, own in fields["of_jobs"].items()}
    return {name: as_json(value) if hasattr(value, "_fields") else value for name, value in fields.items()}


def settings_from(fields: Mapping[str, Any]) -> Settings:
    """Undoes `as_json`."""

    def build(default: Any, given: Any) -> Any:
        if hasattr(default, "_fields"):
            return default._replace(**{name: build(getattr(default, name), value) for name, value in given.items()})
        return tuple(given) if isinstance(default, tuple) else given

    settings: Settings = build(Settings(), fields)
    return settings._replace(
        deploy=settings.deploy._replace(files=tuple(FileSpec(*each) for each in settings.deploy.files)),
        of_jobs={name: settings_from(own) for name, own in fields.get("of_jobs", {}).items()},
    )


def source_key(settings: Settings) -> str:
    """Identifies a source folder as it is shipped. Jobs with the same key get the same archive."""
    return json.dumps([settings.deploy.src, settings.deploy.exclude, settings.deploy.shared, settings.deploy.max_mib])
