"""What a container remembers of its deployments. docs/jobs.md describes the stored format. No I/O."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .._core import values
from .._core.failure import GpuOpsError
from .._core.settings import Settings

FORMAT = 1
CURRENT_AND_PREVIOUS = 2
_FEWEST_KEPT = 20
_FOUND = "(found in the container)"
# Every reader of format 1 needs these. Any other key is left out while it has its default.
_ALWAYS_WRITTEN = ("number", "previous", "by", "at", "current_number", "switching", "verified")

T = TypeVar("T")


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
        surroundings = [job.command, job.env, job.user, job.venv, job.chdir, job.devices]
        what: list[object] = [self._code, sorted(self.files), surroundings, extra_args]
        if job.service:
            what.append("service")
        return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()


class History(NamedTuple):
    """A job's deployments, oldest first."""

    deployments: list[Deployment]
    current_number: int | None = None
    switching: bool = False  # a switch began and may not have ended
    last_started: int | None = None  # not stored here: it comes from the record of the last run

    def numbered(self, number: int | None) -> Deployment | None:
        """Finds a deployment by its number."""
        return next((each for each in self.deployments if each.number == number), None)

    @property
    def current(self) -> Deployment | None:
        """The deployment that was switched to last."""
        return self.numbered(self.current_number)

    @property
    def previous(self) -> Deployment | None:
        """The deployment that a plain rollback from the current one leads to."""
        return self.way_back(self.current)

    @property
    def last_good(self) -> Deployment | None:
        """The nearest deployment that was proved to run."""
        candidates = (*self._lineage(self.current), *reversed(self.deployments))
        return next((deployment for deployment in candidates if deployment.proved), None)

    def way_back(self, start: Deployment | None) -> Deployment | None:
        """Finds the nearest deployment before this one that has not failed."""
        return next((earlier for earlier in self._lineage(start)[1:] if earlier.proved is not False), None)

    def named(self, name: str) -> Deployment:
        """Finds a deployment by "current", "previous", "running", number, release id or git revision.

        "running" is the one that was started last, even if it has ended. The newest that fits wins.
        A revision means that commit, and edits on top of it only if it was never deployed as it is.
        """
        found = {"current": self.current, "previous": self.previous, "running": self.numbered(self.last_started)}.get(
            name
        )
        if name.isdigit() and name.isascii():
            found = self.numbered(int(name))
        if not found and len(name) >= 6:
            fitting = [
                (each.release.name.startswith(name) or not each.release.dirty, each.number)
                for each in self.deployments
                if each.release
                and (each.release.name.startswith(name) or (each.release.revision or "").startswith(name))
            ]
            found = self.numbered(max(fitting)[1]) if fitting else None
        if not found:
            known = ", ".join(f"{each.number}{' failed' if each.proved is False else ''}" for each in self.deployments)
            raise GpuOpsError("no_deployment", f"no deployment is recorded as {name} (recorded: {known or 'none'})")
        return found

    def switched_to(self, deployment: Deployment, by: str, at: int) -> History:
        """Makes a deployment the current one, and records it if it is new."""
        if deployment.number:
            return self._replace(current_number=deployment.number)
        number = max((each.number for each in self.deployments), default=0) + 1
        recorded = deployment._replace(number=number, previous=self.current_number, by=by, at=at, proved=None)
        return self._replace(deployments=[*self.deployments, recorded], current_number=number)

    def judged(self, number: int, started: bool) -> History:
        """Records how a start went. A deployment that has run once stays proved: a later failure has another cause."""
        marked = [
            each._replace(proved=started) if each.number == number and not each.proved else each
            for each in self.deployments
        ]
        return self._replace(deployments=marked)

    def replacing(self, files: Sequence[PlacedFile], deployment: Deployment, by: str, at: int) -> History:
        """Switches to a deployment that replaces these files.

        Files that no deployment accounts for become one first, so that a rollback can bring them back.
        """
        current = self.current
        known_sources = self.deployments if self.switching else [current] if current else []
        found = {each.dest: each for each in files if not any(each in one.files for one in known_sources)}
        if not found:
            return self.switched_to(deployment, by, at)
        base = current or deployment._replace(release=None)
        as_found = list({**{each.dest: each for each in base.files}, **found}.values())
        history = self.switched_to(base._replace(files=as_found, number=0), _FOUND, at)
        return history.switched_to(deployment._replace(number=0) if deployment == current else deployment, by, at)

    def with_commit(self, release: Release) -> History:
        """Labels a release with its commit, if it was deployed first and committed later."""

        def labelled(each: Deployment) -> Deployment:
            old = each.release
            stale = old and old.path == release.path and (old.dirty or not old.revision)
            return each._replace(release=release) if stale else each

        if release.dirty or not release.revision:
            return self
        return self._replace(deployments=[labelled(each) for each in self.deployments])

    def rollback_target(self, last_started: int | None) -> Deployment:
        """Chooses where a plain rollback leads. One that was cut off before its start is finished first."""
        cut_off = self.current is not None and self.way_back(self.numbered(last_started)) is self.current
        return self.named("current" if cut_off else "previous")

    def _lineage(self, start: Deployment | None) -> list[Deployment]:
        """Lists a deployment, the one that it replaced, and so on."""
        line: list[Deployment] = []
        step = start
        while step and step not in line:
            line.append(step)
            step = self.numbered(step.previous)
        return line

    def _indispensable(self) -> list[Deployment]:
        """Lists the deployments that a restart, a resume or a rollback may need."""
        needed = (self.current, self.previous, self.last_good, self.numbered(self.last_started))
        return [deployment for deployment in needed if deployment]

    def releases_to_keep(self, dest: str, keep: int) -> set[str]:
        """Names the release folders under `dest` that pruning must leave."""

        def names(deployments: Iterable[Deployment]) -> list[str]:
            found = (each.release.name for each in deployments if each.release and each.release.dest == dest)
            return list(dict.fromkeys(found))

        newest = names(reversed(self.deployments))[:keep]
        return {*newest, *names(self._lineage(self.current))[:CURRENT_AND_PREVIOUS], *names(self._indispensable())}

    def trimmed(self, keep: int, removed_paths: Iterable[str], last_started: int | None) -> History:
        """Forgets old deployments and those whose release is gone, and closes the gaps in the way back."""
        gone = set(removed_paths)
        usable = [each for each in self.deployments if not (each.release and each.release.path in gone)]
        kept = {last_started, *(each.number for each in (*usable[-max(keep, _FEWEST_KEPT) :], *self._indispensable()))}

        def relinked(deployment: Deployment) -> Deployment:
            earlier = (each.number for each in self._lineage(deployment)[1:] if each.number in kept)
            return deployment._replace(previous=next(earlier, deployment.previous))

        return self._replace(deployments=[relinked(each) for each in self.deployments if each.number in kept])


class Run(NamedTuple):
    """One start of a job. Release 1.0.0 recorded the fields up to `verified`."""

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
    devices: list[str] | None = None  # None only in a record of 1.0.0
    edited: Sequence[str] = ()  # single files that differed from the deployment's
    env: dict[str, str] | None = None  # says what to mask in the log once the deployment is forgotten
    boot: str | None = None
    service: bool = False
    shared: bool = False  # started beside other holders of its GPUs
    resumes: str | None = None  # the id of the run that it took over from

    @property
    def id(self) -> str:
        """Its log's name, without the ending."""
        return self.log.rpartition("/")[2].removesuffix(".log")


def job_from(settings: Settings, current: Deployment | None) -> tuple[Job, StartChecks]:
    """Makes a job and its checks from the settings.

    Without a command, the recorded job carries on, changed only where the settings say something.
    """

    def parts(source: Settings) -> tuple[Job, StartChecks]:
        given = source.job
        job = Job(
            command=given.command,
            env=given.env or {},
            user=given.user,
            venv=given.venv,
            chdir=given.chdir,
            devices=list(source.devices),
            service=given.service,
            resume_args=given.resume_args or None,
        )
        deploy = source.deploy
        return job, StartChecks(deploy.check, given.smoke, given.gpus, given.ready, given.probe, deploy.build)

    def overlay(given: Iterable[Any], unset: Iterable[Any], recorded: Iterable[Any]) -> list[Any]:
        return [old if new == default else new for new, default, old in zip(given, unset, recorded)]

    job, checks = parts(settings)
    if settings.job.command or not current:
        return job, checks
    unset_job, unset_checks = parts(Settings())
    return Job(*overlay(job, unset_job, current.job)), StartChecks(*overlay(checks, unset_checks, current.proof))


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        optional = {key: default for key, default in value._field_defaults.items() if key not in _ALWAYS_WRITTEN}
        return {key: _plain(field) for key, field in value._asdict().items() if (key, field) not in optional.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def dump(record: Any) -> str:
    """Writes a record as one line of JSON, with the format's number."""
    return json.dumps({"format": FORMAT, **_plain(record)}) + "\n"


def load(path: str, text: str, build: Callable[[dict[str, Any]], T]) -> T:
    """Parses a record, or fails as bad_record. It comes from the container, so `build` checks every value."""
    try:
        data = json.loads(text)
        if data.pop("format") != FORMAT:
            raise GpuOpsError("bad_record", f"{path} was written by a later version of this collection")
        return build(data)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise GpuOpsError("bad_record", f"{path} is damaged ({type(error).__name__})") from None


def _optional(parse: Callable[[object], T], value: object) -> T | None:
    return None if value is None else parse(value)


def release_of(data: Mapping[str, Any]) -> Release:
    """Builds a release from its stored form."""
    revision = _optional(values.digest, data["revision"])
    return Release(
        values.deploy_folder(data["dest"]),
        values.name(data["name"]),
        values.name(data["id"]),
        revision,
        bool(data["dirty"]),
    )


def _deployment_of(data: Mapping[str, Any]) -> Deployment:
    job, proof = data["job"], data["proof"]
    return Deployment(
        release=release_of(data["release"]) if data["release"] else None,
        files=[
            PlacedFile(
                values.absolute_path(each["dest"]),
                values.digest(each["sha256"]),
                values.name(each["mode"]),
                values.text(each["owner"]),
            )
            for each in data["files"]
        ],
        job=Job(
            command=_optional(values.command, job["command"]),
            env=values.environment(job["env"]),
            user=values.user(job["user"]),
            venv=_optional(values.path, job["venv"]),
            chdir=_optional(values.path, job["chdir"]),
            devices=list(values.devices(job["devices"])),
            service=bool(job.get("service")),
            resume_args=_optional(values.command, job.get("resume_args")),
        ),
        proof=StartChecks(
            check=_optional(values.command, proof["check"]),
            smoke=_optional(values.command, proof["smoke"]),
            gpus=int(proof["gpus"]),
            ready=_optional(values.pattern, proof["ready"]),
            probe=_optional(values.command, proof.get("probe")),
            build=_optional(values.command, proof.get("build")),
        ),
        number=int(data["number"]),
        previous=None if data["previous"] is None else int(data["previous"]),
        by=str(data["by"])[:200],
        at=int(data["at"]),
        proved=_optional(bool, data.get("proved")),
    )


def history_of(data: Mapping[str, Any]) -> History:
    """Builds a history from its stored form."""
    return History(
        [_deployment_of(each) for each in data["deployments"]], int(data["current_number"]), bool(data["switching"])
    )


def run_of(data: Mapping[str, Any]) -> Run:
    """Builds a run from its stored form."""
    return Run(
        deployment=int(data["deployment"]),
        fingerprint=str(data["fingerprint"]),
        rank_env=values.environment(data["rank_env"]),
        log=values.absolute_path(data["log"]),
        by=str(data["by"]),
        at=int(data["at"]),
        verified=bool(data["verified"]),
        failure=_optional(values.name, data.get("failure")),
        extra_args=_optional(values.command, data.get("extra_args")),
        arguments=_optional(values.command, data.get("arguments")),
        devices=list(values.devices(data["devices"])) if "devices" in data else None,
        edited=tuple(map(values.absolute_path, data.get("edited", ()))),
        env=_optional(values.environment, data.get("env")),
        boot=_optional(values.text, data.get("boot")),
        service=bool(data.get("service")),
        shared=bool(data.get("shared")),
        resumes=_optional(values.name, data.get("resumes")),
    )
