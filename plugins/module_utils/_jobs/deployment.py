"""What a container remembers of its deployments. docs/deploying.md describes the stored format. No I/O."""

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

T = TypeVar("T")


class Release(NamedTuple):
    dest: str
    name: str  # its folder: the id, with a suffix if that folder was taken
    id: str
    revision: str | None
    dirty: bool

    @property
    def path(self) -> str:
        return f"{self.dest}/releases/{self.name}"


class PlacedFile(NamedTuple):
    dest: str
    sha256: str
    mode: str
    owner: str  # uid:gid


class Job(NamedTuple):
    command: values.Command | None
    env: dict[str, str]
    user: str
    venv: str | None
    chdir: str | None
    devices: list[str]


class Proof(NamedTuple):
    check: values.Command | None
    smoke: values.Command | None
    gpus: int
    ready: str | None


class Deployment(NamedTuple):
    release: Release | None
    files: list[PlacedFile]
    job: Job
    proof: Proof
    number: int = 0  # 0 until it is recorded
    previous: int | None = None
    by: str = ""
    at: int = 0

    def same_as(self, other: Deployment | None) -> bool:
        """Whatever git called the code."""
        return other is not None and self._content == other._content

    @property
    def _code(self) -> str | None:
        return self.release.path if self.release else None

    @property
    def _content(self) -> tuple[object, ...]:
        return self._code, self.files, self.job, self.proof

    def fingerprint(self, extra_args: values.Command | None) -> str:
        """Equal for two runs of the same code, files, command, environment and user."""
        what = [self._code, sorted(self.files), self.job, extra_args]
        return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()


class History(NamedTuple):
    deployments: list[Deployment]
    current_number: int | None = None
    switching: bool = False  # a switch began and may not have ended

    def numbered(self, number: int | None) -> Deployment | None:
        return next((each for each in self.deployments if each.number == number), None)

    @property
    def current(self) -> Deployment | None:
        return self.numbered(self.current_number)

    @property
    def previous(self) -> Deployment | None:
        return self.numbered(self.current.previous) if self.current else None

    def named(self, name: str) -> Deployment:
        """By "current", "previous", number, release id or git revision. The newest that fits wins.

        A revision means that commit, and edits on top of it only if it was never deployed as it is.
        """
        found = {"current": self.current, "previous": self.previous}.get(name)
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
            known = ", ".join(str(each.number) for each in self.deployments) or "none"
            raise GpuOpsError("no_deployment", f"no deployment is recorded as {name} (recorded: {known})")
        return found

    def switched_to(self, deployment: Deployment, by: str, at: int) -> History:
        if deployment.number:
            return self._replace(current_number=deployment.number)
        number = max((each.number for each in self.deployments), default=0) + 1
        recorded = deployment._replace(number=number, previous=self.current_number, by=by, at=at)
        return History([*self.deployments, recorded], number, self.switching)

    def replacing(self, files: Sequence[PlacedFile], deployment: Deployment, by: str, at: int) -> History:
        """Replaced files that no deployment accounts for become one first, so that rollback can bring them back."""
        current = self.current
        vouching = self.deployments if self.switching else [current] if current else []
        found = {each.dest: each for each in files if not any(each in one.files for one in vouching)}
        if not found:
            return self.switched_to(deployment, by, at)
        base = current or deployment._replace(release=None)
        as_found = list({**{each.dest: each for each in base.files}, **found}.values())
        history = self.switched_to(base._replace(files=as_found, number=0), _FOUND, at)
        return history.switched_to(deployment._replace(number=0) if deployment == current else deployment, by, at)

    def with_commit(self, release: Release) -> History:
        """Edits that were deployed first and committed later go by that commit from then on."""

        def labelled(each: Deployment) -> Deployment:
            old = each.release
            stale = old and old.path == release.path and (old.dirty or not old.revision)
            return each._replace(release=release) if stale else each

        if release.dirty or not release.revision:
            return self
        return self._replace(deployments=[labelled(each) for each in self.deployments])

    def rollback_target(self, last_started: int | None) -> Deployment:
        """A rollback that was cut off before its start is finished, rather than taken a step further."""
        ran = self.numbered(last_started)
        return self.named("current" if ran and ran.previous == self.current_number else "previous")

    def _lineage(self) -> list[Deployment]:
        """The current deployment, then where each rollback would lead."""
        line: list[Deployment] = []
        step = self.current
        while step and step not in line:
            line.append(step)
            step = self.numbered(step.previous)
        return line

    def releases_to_keep(self, dest: str, keep: int) -> set[str]:
        def names(deployments: Iterable[Deployment]) -> list[str]:
            found = (each.release.name for each in deployments if each.release and each.release.dest == dest)
            return list(dict.fromkeys(found))

        return {*names(reversed(self.deployments))[:keep], *names(self._lineage())[:CURRENT_AND_PREVIOUS]}

    def trimmed(self, keep: int, removed_paths: Iterable[str], last_started: int | None) -> History:
        """The one that was started last stays, since its environment says what to hide in its log."""
        gone = set(removed_paths)
        usable = [each for each in self.deployments if not (each.release and each.release.path in gone)]
        needed = {
            each.number for each in (*usable[-max(keep, _FEWEST_KEPT) :], *self._lineage()[:CURRENT_AND_PREVIOUS])
        }
        return self._replace(deployments=[each for each in self.deployments if each.number in {*needed, last_started}])


class Run(NamedTuple):
    """The job that was started last."""

    deployment: int
    fingerprint: str
    rank_env: dict[str, str]
    log: str
    by: str
    at: int
    verified: bool = False


def job_from(settings: Settings, current: Deployment | None) -> tuple[Job, Proof]:
    """Without a command, the recorded job carries on, changed only where the settings say something."""

    def parts(source: Settings) -> tuple[Job, Proof]:
        job = Job(
            source.job.command,
            source.job.env or {},
            source.job.user,
            source.job.venv,
            source.job.chdir,
            list(source.devices),
        )
        return job, Proof(source.deploy.check, source.job.smoke, source.job.gpus, source.job.ready)

    def overlay(given: Iterable[Any], unset: Iterable[Any], recorded: Iterable[Any]) -> list[Any]:
        return [old if new == default else new for new, default, old in zip(given, unset, recorded)]

    job, proof = parts(settings)
    if settings.job.command or not current:
        return job, proof
    unset_job, unset_proof = parts(Settings())
    return Job(*overlay(job, unset_job, current.job)), Proof(*overlay(proof, unset_proof, current.proof))


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {key: _plain(each) for key, each in value._asdict().items()}
    return [_plain(each) for each in value] if isinstance(value, list) else value


def dump(record: Any) -> str:
    return json.dumps({"format": FORMAT, **_plain(record)}) + "\n"


def load(path: str, text: str, build: Callable[[dict[str, Any]], T]) -> T:
    """The container wrote it, so nothing in it is taken on trust."""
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
        ),
        proof=Proof(
            check=_optional(values.command, proof["check"]),
            smoke=_optional(values.command, proof["smoke"]),
            gpus=int(proof["gpus"]),
            ready=_optional(values.pattern, proof["ready"]),
        ),
        number=int(data["number"]),
        previous=None if data["previous"] is None else int(data["previous"]),
        by=str(data["by"])[:200],
        at=int(data["at"]),
    )


def history_of(data: Mapping[str, Any]) -> History:
    return History(
        [_deployment_of(each) for each in data["deployments"]], int(data["current_number"]), bool(data["switching"])
    )


def run_of(data: Mapping[str, Any]) -> Run:
    rank_env, log = values.environment(data["rank_env"]), values.absolute_path(data["log"])
    return Run(
        int(data["deployment"]),
        str(data["fingerprint"]),
        rank_env,
        log,
        str(data["by"]),
        int(data["at"]),
        bool(data["verified"]),
    )
