"""The variables that steer a whole run, on the controller."""

from __future__ import annotations

from dataclasses import dataclass

from .. import values
from .declaration import (
    FLAG,
    TEXT,
    TEXTS,
    Type,
    declare,
    one_of,
    whole_number,
)


@dataclass(frozen=True, repr=False, eq=False)
class RunSettings:
    """Which containers a run is for, and how it goes through the nodes. Only gpu_jobs can be overridden."""

    containers: object = declare(
        "gpu_containers",
        Type(values.items, "raw"),
        "The node's containers, as VMIDs, names, or mappings with `vmid` and overrides. A list, one item, or items "
        "between commas.",
    )
    job_variables: object = declare(
        "gpu_jobs",
        Type(values.mapping, "dict"),
        "A mapping from each job's name to its own variables. `gpu_job_name` chooses one, and a run for one never "
        "stops another. A container's mapping may have its own `gpu_jobs` in place of this one.",
        added="1.2.0",
    )
    only: object = declare(
        "gpu_only",
        Type(values.items, "list", "str"),
        "Narrows the containers for one run, by VMID or name. Nodes without a match are skipped.",
    )
    operator: str | None = declare(
        "gpu_operator",
        TEXT,
        "Who is at work, for locks, records and the node's journal. By default the user and host name of the "
        "controller.",
    )
    report_dir: str | None = declare(
        "gpu_report_dir", TEXT, "A folder on the controller for the JSON and Markdown report. Unset, none is written."
    )
    fleet_mode: str = declare(
        "gpu_fleet_mode", one_of("all", "rolling", "together"), "How the playbooks go through the nodes.", default="all"
    )
    fleet_batch: int | str = declare(
        "gpu_fleet_batch",
        Type(values.batch, "str"),
        "Nodes per batch in `rolling` mode, as a number or a percentage.",
        default=1,
    )
    fleet_max_failures: int = declare(
        "gpu_fleet_max_failures",
        whole_number(0),
        "How many nodes may fail in `rolling` mode before later batches are left alone.",
        default=0,
    )
    rollback_auto: bool = declare(
        "gpu_rollback_auto",
        FLAG,
        "After a failed start, put the deployment that was running back and prove it. The play still fails.",
        default=False,
        added="1.1.0",
    )
    hook_before_stop: str | None = declare(
        "gpu_hook_before_stop",
        TEXT,
        "A file of your own tasks, run when all checks have passed and the stop comes next. If they fail, nothing is "
        "stopped.",
        added="1.1.0",
    )
    hook_after_start: str | None = declare(
        "gpu_hook_after_start", TEXT, "A file of your own tasks, run once a job has been started.", added="1.1.0"
    )
    hook_on_failure: str | None = declare(
        "gpu_hook_on_failure",
        TEXT,
        "A file of your own tasks, run last on a node that has failed. `gpu_result` says why.",
        added="1.1.0",
    )
    unrelated_variables: tuple[str, ...] = declare(
        "gpu_unrelated_variables",
        TEXTS,
        "Names of your own variables that would otherwise be refused as misspellings, such as `gpu_job_id`.",
        default=(),
        added="1.1.0",
    )
    restart_deployment: str = declare(
        "gpu_restart_deployment",
        one_of("current", "running"),
        "What `restart.yml` starts: the deployment that was switched to last, or the one that was started last.",
        default="current",
        added="1.1.0",
    )
    watch_notify: str | None = declare(
        "gpu_watch_notify",
        TEXT,
        "A webhook that is sent each change of a job's state, as JSON with a `text` field. It is a secret, and stays "
        "on the controller.",
        added="1.1.0",
    )
    watch_state_file: str = declare(
        "gpu_watch_state_file",
        TEXT,
        "Where the controller remembers what it has posted.",
        default="~/.local/state/gpuops/watch.json",
        added="1.1.0",
    )
