"""What a deployment and a run of it consist of. No I/O."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._core import values
from .._core.settings import AUTO, Settings


class Release(NamedTuple):
    """One shipped copy of a source folder."""

    dest: str
    name: str  # its folder: the id, with a suffix if that folder was taken
    id: str
    revision: str | None
    dirty: bool

    @property
    def path(self) -> str:
        """Its folder in the container."""
        return f"{self.dest}/releases/{self.name}"


class PlacedFile(NamedTuple):
    """One of gpu_deploy_files, as it lies in the container."""

    dest: str
    sha256: str
    mode: str
    owner: str  # uid:gid


class Job(NamedTuple):
    """What is run, and in which surroundings."""

    command: values.Command | None
    env: dict[str, str]
    user: str
    venv: str | None
    chdir: str | None
    devices: list[str]
    service: bool = False
    resume_args: values.Command | None = None
    public_env: dict[str, str] | None = None

    @property
    def environment(self) -> dict[str, str]:
        """All of its variables, whether secret or not."""
        return {**self.env, **(self.public_env or {})}


class StartChecks(NamedTuple):
    """All that must succeed for a deployment to count as started."""

    check: values.Command | None
    smoke: values.Command | None
    gpus: int
    ready: str | None
    probe: values.Command | None = None
    build: values.Command | None = None


class Deployment(NamedTuple):
    """Code, files, job and checks that belong together, and how their start went."""

    release: Release | None
    files: list[PlacedFile]
    job: Job
    proof: StartChecks
    number: int = 0  # 0 until it is recorded
    previous: int | None = None
    by: str = ""
    at: int = 0
    proved: bool | None = None  # True once it has started; False if it was tried and never has
    # For each time that it was deployed together with other ranks, a hash of the code of them all. None if unknown.
    lineups: list[str] | None = None

    def same_as(self, other: Deployment | None) -> bool:
        """True if code, files, job and checks are equal, whatever the git revision."""
        return other is not None and self._content == other._content

    @property
    def _code(self) -> str | None:
        return self.release.path if self.release else None

    @property
    def _content(self) -> tuple[object, ...]:
        return self._code, self.files, self.job, self.proof

    def fingerprint(self, extra_args: values.Command | None) -> str:
        """Hashes what a run consists of. A running job is restarted when this changes.

        Containers hold such hashes, so a new input may only be appended, and only where it differs from its default.
        """
        job = self.job
        surroundings = [job.command, job.environment, job.user, job.venv, job.chdir, job.devices]
        what: list[object] = [self._code, sorted(self.files), surroundings, extra_args]
        if job.service:
            what.append("service")
        return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()


class Run(NamedTuple):
    """One start of a job, with all that is needed to make the same start again."""

    deployment: int
    fingerprint: str  # with the extra arguments, without the resume arguments
    rank_env: dict[str, str]
    log: str
    by: str
    at: int
    verified: bool = False
    failure: str | None = None  # the code with which its start failed
    extra_args: values.Command | None = None
    arguments: values.Command | None = None  # all that the command was given: extra and resume arguments
    devices: Sequence[str] = ()
    edited: Sequence[str] = ()  # single files that differed from the deployment's
    env: dict[str, str] | None = None  # says what to mask in the log once the deployment is forgotten
    boot: str | None = None
    service: bool = False
    shared: bool = False  # started beside other holders of its GPUs
    resumes: str | None = None  # the id of the run that it took over from
    updated_at: int = 0  # when it took over a later deployment that needed no restart
    public: dict[str, str] | None = None  # gpu_job_public_env, which says what not to mask
    cards: Sequence[str] = ()  # the UUIDs that `devices` meant at its start

    @property
    def own_gpus(self) -> Sequence[str]:
        """Names its GPUs, by UUID where that was recorded: an index means another card once one has been added."""
        return self.cards or self.devices

    @property
    def id(self) -> str:
        """Its log's name, without the ending."""
        return self.log.rpartition("/")[2].removesuffix(".log")


def job_from(settings: Settings, current: Deployment | None) -> tuple[Job, StartChecks]:
    """Makes a job and its checks from the settings.

    Without a command, the recorded job carries on, changed only where the settings say something.
    """
    given, deploy = settings.job, settings.deploy
    job = {name: getattr(given, name) for name in Job._fields if name != "devices"}
    job.update(
        devices=[AUTO] if settings.auto_devices else list(settings.devices) or None,
        resume_args=given.resume_args or None,
    )
    checks = {name: getattr(deploy if name in ("check", "build") else given, name) for name in StartChecks._fields}
    if given.command or not current:
        earlier_job, earlier_checks = Job(None, {}, "root", None, None, []), StartChecks(None, None, 1, None)
    else:
        earlier_job, earlier_checks = current.job, current.proof
    merged = earlier_job._replace(**_without_none(job))
    return merged._replace(public_env=merged.public_env or None), earlier_checks._replace(**_without_none(checks))


def _without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class WayBack(NamedTuple):
    """What an automatic rollback starts: a deployment's number, and the id of the run to take over from."""

    deployment: int
    run: str


class Intent(NamedTuple):
    """The latest replacement of a job. It is recorded before the first signal, and a reset of the job removes it."""

    id: str
    purpose: str
    by: str
    at: int
    worker: tuple[int, int]  # the PID and start time, on the node, of the module that began or continued it
    replaces: str | None  # the id of the run that was the last one then
    way_back: WayBack | None
    deployment: int = 0  # the wanted one, once it has been switched to
    reached: str | None = None  # the last phase that had passed when a call ended
    failure: str | None = None  # the code with which that call failed
