"""The JSON in which a container keeps its records. docs/formats.md describes it. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._core import values
from .._core.records import dump_record
from .deployment import Deployment, Intent, Job, PlacedFile, Release, Run, StartChecks, WayBack
from .history import History

# Every reader of format 1 needs these. Any other key is left out while it has its default.
_ALWAYS_WRITTEN = ("number", "previous", "by", "at", "current_number", "switching", "verified", "devices")

T = TypeVar("T")


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        optional = {key: default for key, default in value._field_defaults.items() if key not in _ALWAYS_WRITTEN}
        return {key: _plain(field) for key, field in value._asdict().items() if (key, field) not in optional.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def dump(record: Any) -> str:
    """Writes a record as one line of JSON, with the format's number."""
    return dump_record(_plain(record))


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


def file_of(data: Mapping[str, Any]) -> PlacedFile:
    """Builds a single file from its stored form."""
    dest, sha256 = values.absolute_path(data["dest"]), values.digest(data["sha256"])
    return PlacedFile(dest, sha256, values.name(data["mode"]), values.text(data["owner"]))


def _deployment_of(data: Mapping[str, Any]) -> Deployment:
    job, proof = data["job"], data["proof"]
    return Deployment(
        release=release_of(data["release"]) if data["release"] else None,
        files=[file_of(each) for each in data["files"]],
        job=Job(
            command=_optional(values.command, job["command"]),
            env=values.environment(job["env"]),
            user=values.user(job["user"]),
            venv=_optional(values.path, job["venv"]),
            chdir=_optional(values.path, job["chdir"]),
            devices=list(values.devices(job["devices"])),
            service=bool(job.get("service")),
            resume_args=_optional(values.command, job.get("resume_args")),
            public_env=_optional(values.environment, job.get("public_env")),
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
        lineups=[values.name(each) for each in data["lineups"]] if "lineups" in data else None,
    )


def history_of(data: Mapping[str, Any]) -> History:
    """Builds a history from its stored form."""
    return History(
        [_deployment_of(each) for each in data["deployments"]], int(data["current_number"]), bool(data["switching"])
    )


def run_of(data: Mapping[str, Any], history: Callable[[], History] = lambda: History([])) -> Run:
    """Builds a run from its stored form. What release 1.0.0 did not record is taken from the job's history."""
    if "devices" not in data:
        recorded = history()
        started = recorded.numbered(int(data["deployment"]))
        # That release numbered the undoing of an edit as a new deployment.
        edited = [file.dest for file in started.files] if started and started is not recorded.current else []
        data = {**data, "devices": started.job.devices if started else [], "edited": edited}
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
        devices=list(values.devices(data["devices"])),
        edited=tuple(map(values.absolute_path, data.get("edited", ()))),
        env=_optional(values.environment, data.get("env")),
        boot=_optional(values.text, data.get("boot")),
        service=bool(data.get("service")),
        shared=bool(data.get("shared")),
        resumes=_optional(values.name, data.get("resumes")),
        updated_at=int(data.get("updated_at", 0)),
        public=_optional(values.environment, data.get("public")),
        cards=values.devices(data.get("cards", ())),
    )


def intent_of(data: Mapping[str, Any]) -> Intent:
    """Builds an intent from its stored form."""
    (pid, start), back = data["worker"], data["way_back"]
    return Intent(
        id=values.name(data["id"]),
        purpose=values.name(data["purpose"]),
        by=str(data["by"])[:200],
        at=int(data["at"]),
        worker=(int(pid), int(start)),
        replaces=_optional(values.name, data["replaces"]),
        way_back=WayBack(int(back["deployment"]), values.name(back["run"])) if back else None,
        deployment=int(data.get("deployment", 0)),
        reached=_optional(values.name, data.get("reached")),
        failure=_optional(values.name, data.get("failure")),
    )
