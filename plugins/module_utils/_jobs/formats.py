"""The JSON in which a container keeps its records. docs/jobs.md describes it. No I/O."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._core import values
from .._core.failure import GpuOpsError
from .deployment import Deployment, Job, PlacedFile, Release, Run, StartChecks
from .history import History

FORMAT = 1
# Every reader of format 1 needs these. Any other key is left out while it has its default.
_ALWAYS_WRITTEN = ("number", "previous", "by", "at", "current_number", "switching", "verified")

T = TypeVar("T")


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
