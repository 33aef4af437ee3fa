"""Every gpu_* variable: its type, its text, and the field of the settings that it fills. That field has the default.

The roles' defaults and argument specs, the modules' documentation and docs/variables.md are generated from this.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ...module_utils._core import values
from ...module_utils._core.settings import PROBE_TRIES, Settings
from . import parsers

FIRST_RELEASE = "1.0.0"


class Type(NamedTuple):
    """How a value is parsed, and how Ansible's documentation names it."""

    parse: Callable[[object], object]
    ansible_type: str
    elements: str | None = None
    choices: tuple[str, ...] = ()

    @property
    def is_duration(self) -> bool:
        """Whether a value may be written as 90s or 15m."""
        return self.parse in (parsers.seconds, parsers.time_limit)


TEXT = Type(values.text, "str")
NAME = Type(values.name, "str")
PATH = Type(values.path, "str")
PATTERN = Type(values.pattern, "str")
FLAG = Type(parsers.flag, "bool")
DURATION = Type(parsers.seconds, "str")
TIME_LIMIT = Type(parsers.time_limit, "str")  # a duration above 0
TEXTS = Type(values.texts, "list", "str")
PATTERNS = Type(parsers.patterns, "list", "str")
ENVIRONMENT = Type(values.environment, "dict")
COMMAND = Type(values.command, "raw")  # a string or a list, which mean different things


def whole_number(least: int) -> Type:
    """The type of a whole number from `least` up."""
    return Type(parsers.whole(least), "int")


def one_of(*choices: str) -> Type:
    """The type of a word from a fixed set."""
    return Type(parsers.choice(*choices), "str", choices=choices)


class PlaySettings(NamedTuple):
    """Which containers a play is for, and how it goes through the nodes. Only gpu_jobs can be overridden."""

    containers: object = None
    job_variables: object = None
    only: object = None
    operator: str | None = None
    report_dir: str | None = None
    fleet_mode: str = "all"
    fleet_batch: int | str = 1
    fleet_max_failures: int = 0
    rollback_auto: bool = False
    hook_before_stop: str | None = None
    hook_after_start: str | None = None
    hook_on_failure: str | None = None
    unrelated_variables: tuple[str, ...] = ()
    restart_deployment: str = "current"
    watch_notify: str | None = None
    watch_state_file: str = "~/.local/state/gpuops/watch.json"


class Variable(NamedTuple):
    """All that is known of one variable."""

    name: str
    field: str  # in the settings of its group
    type: Type
    text: str  # Markdown
    option: str = ""  # its name as an option of the modules. By default the field's
    added: str = FIRST_RELEASE
    group: str = ""

    @property
    def default(self) -> Any:
        """Its value where it is not set."""
        if self.option == "job_name":  # unset, it chooses no job
            return None
        outside_groups = {"play": PlaySettings(), "common": Settings()}
        return getattr(outside_groups.get(self.group) or getattr(Settings(), self.group), self.field)


_BY_GROUP = {
    "play": (
        Variable(
            "gpu_containers",
            "containers",
            Type(values.items, "raw"),
            "The node's containers, as VMIDs, names, or mappings with `vmid` and overrides. A list, one item, or items "
            "between commas.",
        ),
        Variable(
            "gpu_jobs",
            "job_variables",
            Type(parsers.mapping, "dict"),
            "A mapping from each job's name to its own variables. `gpu_job_name` chooses one, and a run for one never "
            "stops another. A container's mapping may have its own `gpu_jobs` in place of this one.",
            added="1.2.0",
        ),
        Variable(
            "gpu_only",
            "only",
            Type(parsers.containers, "list", "str"),
            "Narrows the containers for one run, by VMID or name. Nodes without a match are skipped.",
        ),
        Variable(
            "gpu_operator",
            "operator",
            TEXT,
            "Who is at work, for locks, records and the node's journal. By default the user and host name of the "
            "controller.",
        ),
        Variable(
            "gpu_report_dir",
            "report_dir",
            TEXT,
            "A folder on the controller for the JSON and Markdown report. Unset, none is written.",
        ),
        Variable(
            "gpu_fleet_mode",
            "fleet_mode",
            one_of("all", "rolling", "together"),
            "How the playbooks go through the nodes.",
        ),
        Variable(
            "gpu_fleet_batch",
            "fleet_batch",
            Type(parsers.batch, "str"),
            "Nodes per batch in `rolling` mode, as a number or a percentage.",
        ),
        Variable(
            "gpu_fleet_max_failures",
            "fleet_max_failures",
            whole_number(0),
            "How many nodes may fail in `rolling` mode before later batches are left alone.",
        ),
        Variable(
            "gpu_rollback_auto",
            "rollback_auto",
            FLAG,
            "After a failed start, put the deployment that was running back and prove it. The play still fails.",
            added="1.1.0",
        ),
        Variable(
            "gpu_hook_before_stop",
            "hook_before_stop",
            TEXT,
            "A file of your own tasks, run when all checks have passed and the stop comes next. If they fail, nothing "
            "is stopped.",
            added="1.1.0",
        ),
        Variable(
            "gpu_hook_after_start",
            "hook_after_start",
            TEXT,
            "A file of your own tasks, run once a job has been started.",
            added="1.1.0",
        ),
        Variable(
            "gpu_hook_on_failure",
            "hook_on_failure",
            TEXT,
            "A file of your own tasks, run last on a node that has failed. `gpu_result` says why.",
            added="1.1.0",
        ),
        Variable(
            "gpu_unrelated_variables",
            "unrelated_variables",
            TEXTS,
            "Names of your own variables that would otherwise be refused as misspellings, such as `gpu_job_id`.",
            added="1.1.0",
        ),
        Variable(
            "gpu_restart_deployment",
            "restart_deployment",
            one_of("current", "running"),
            "What `restart.yml` starts: the deployment that was switched to last, or the one that was started last.",
            added="1.1.0",
        ),
        Variable(
            "gpu_watch_notify",
            "watch_notify",
            TEXT,
            "A webhook that is sent each change of a job's state, as JSON with a `text` field. It is a secret, and "
            "stays on the controller.",
            added="1.1.0",
        ),
        Variable(
            "gpu_watch_state_file",
            "watch_state_file",
            TEXT,
            "Where the controller remembers what it has posted.",
            added="1.1.0",
        ),
    ),
    "common": (
        Variable(
            "gpu_devices",
            "devices",
            Type(values.devices, "list", "str"),
            "Only these GPUs of a shared container, as indexes or UUIDs that `nvidia-smi -L` prints in the container. "
            "`auto` gives a job `gpu_job_gpus` cards that are free.",
        ),
        Variable(
            "gpu_probe_timeout",
            "probe_timeout",
            TIME_LIMIT,
            "How long `pct`, `nvidia-smi` or `systemctl` may take to answer.",
        ),
        Variable(
            "gpu_lock_timeout",
            "lock_timeout",
            DURATION,
            "How long to wait while another run is at work on the same job or GPUs.",
        ),
        Variable(
            "gpu_stacks",
            "stacks",
            FLAG,
            "Capture Python stacks with py-spy, where it is installed, for at most 10 seconds.",
        ),
        Variable(
            "gpu_rollback_to",
            "deployment",
            NAME,
            "The recorded deployment to use, as its number, or six or more characters of its release id or git "
            "revision. Also `current`, `previous` or `running`, the one that was started last. "
            "It takes the place of the sources and of the job's settings.",
        ),
    ),
    "attach": (
        Variable(
            "gpu_attach_cards",
            "cards",
            Type(parsers.cards, "list", "str"),
            "The container's cards: the node's indexes, UUIDs or PCI addresses, or `all`. Unset, it keeps those it "
            "has.",
            option="attach_cards",
            added="1.2.0",
        ),
        Variable(
            "gpu_attach_restart",
            "restart",
            FLAG,
            "If the change needs a restart, reset the container and restart it. A stopped container is started.",
            option="attach_restart",
            added="1.2.0",
        ),
        Variable(
            "gpu_attach_state",
            "state",
            one_of("present", "absent"),
            "`absent` takes back what `attach.yml` added.",
            option="attach_state",
            added="1.2.0",
        ),
    ),
    "reset": (
        Variable(
            "gpu_reset_scope",
            "scope",
            one_of("gpu", "python", "job", "container"),
            "Unset, a play for one job stops only that job, and a reset without a name is like `gpu`. `gpu` stops all "
            "jobs that hold GPU memory. `python` adds every Python interpreter. `job` stops only the job "
            "`gpu_job_name`, and lets others keep the GPU. `container` stops all holders in the container, and lets "
            "other containers keep the card.",
        ),
        Variable(
            "gpu_reset_match",
            "match",
            PATTERNS,
            "Regular expressions. A process whose command line matches one is stopped too, with its job.",
        ),
        Variable(
            "gpu_reset_protect",
            "protect",
            PATTERNS,
            "Regular expressions. A process whose command line or title matches one is never signalled, nor are its "
            "workers.",
        ),
        Variable(
            "gpu_reset_spare",
            "spare",
            PATTERNS,
            "Regular expressions, for a web UI or a queue that launches jobs. A process whose command line or title "
            "matches one stays, and so do its other children, while its GPU jobs go.",
            added="1.1.0",
        ),
        Variable(
            "gpu_reset_signal",
            "signal",
            one_of("TERM", "INT", "HUP", "QUIT", "USR1", "USR2"),
            "The signal on which the job saves and exits. A program that has no handler for it gets TERM.",
            added="1.1.0",
        ),
        Variable(
            "gpu_reset_signal_to",
            "signal_to",
            PATTERNS,
            "Regular expressions, for a script or parent that must pass the signal on itself. A process of the job "
            "whose command line matches one gets the signal in place of all below it, and is never suspended. To name "
            "the workers that a program has forked, end the pattern with fork$.",
            added="1.2.0",
        ),
        Variable(
            "gpu_reset_grace",
            "grace",
            DURATION,
            "The time between that signal and KILL. It begins again with each write of a save. 0 sends KILL at once.",
        ),
        Variable(
            "gpu_reset_timeout",
            "timeout",
            TIME_LIMIT,
            "How long a save may go on after the grace, before the reset fails and leaves the job running. It also "
            "bounds the wait for a frozen container, for processes and memory after KILL, and "
            "for a smoke test's memory.",
        ),
        Variable(
            "gpu_reset_force",
            "force",
            FLAG,
            "Stop the job even if the GPUs cannot be read or are unhealthy. The verdict still needs a clean reading.",
        ),
    ),
    "verify": (
        Variable(
            "gpu_verify_max_used_mib",
            "max_used_mib",
            whole_number(0),
            "MiB that a GPU may show while no job holds it. It never excuses a surviving job.",
        ),
        Variable(
            "gpu_verify_count",
            "gpu_count",
            whole_number(1),
            "The fewest GPUs that the container must see. By default, exactly those its config passes through, and at "
            "least one.",
            option="count",
        ),
        Variable("gpu_verify_settle", "settle", DURATION, "For how long the GPUs must stay free."),
        Variable(
            "gpu_verify_holders_only",
            "holders_only",
            FLAG,
            "Where a GPU does not report its used memory (MIG, unified memory), judge by its holders alone.",
        ),
        Variable(
            "gpu_verify_cuda",
            "cuda",
            FLAG,
            "Whether the job's user must be able to start CUDA before an old run is stopped. Turn it off for a job "
            "that reaches the GPUs in some other way, such as through Docker's daemon.",
            added="1.1.0",
        ),
    ),
    "deploy": (
        Variable(
            "gpu_deploy_src",
            "src",
            TEXT,
            "A folder on the controller. A relative path starts where `ansible-playbook` was run.",
        ),
        Variable(
            "gpu_deploy_dest",
            "dest",
            Type(values.deploy_folder, "str"),
            "The folder in the container that gets `releases/`, `shared/` and `current`. By default "
            "`/opt/gpuops/<job>`.",
        ),
        Variable(
            "gpu_deploy_files",
            "files",
            Type(parsers.files, "list", "dict"),
            "Single files, each with `src`, `dest`, and optionally `mode` (in quotes) and `owner` (`user` or "
            "`user:group`).",
        ),
        Variable(
            "gpu_deploy_shared",
            "shared",
            Type(parsers.shared_paths, "list", "str"),
            "Paths in the release that link to `shared/`, for checkpoints, data and logs. They are not shipped.",
        ),
        Variable(
            "gpu_deploy_exclude",
            "exclude",
            TEXTS,
            "Paths to leave out, as lines of a `.gitignore`. Git reads them, so the controller needs git.",
        ),
        Variable("gpu_deploy_max_mib", "max_mib", whole_number(1), "The largest source, or single file, that is sent."),
        Variable(
            "gpu_deploy_build",
            "build",
            COMMAND,
            "A command to run once in each new release, before the check and as the job's user, such as `uv sync`. "
            "It may create `gpu_job_venv`.",
            added="1.1.0",
        ),
        Variable(
            "gpu_deploy_build_timeout", "build_timeout", TIME_LIMIT, "How long the build may take.", added="1.1.0"
        ),
        Variable(
            "gpu_deploy_check",
            "check",
            COMMAND,
            "A command to run in the staged code while the old run is still alive. A string is shell code, a list is "
            "argv.",
        ),
        Variable("gpu_deploy_check_timeout", "check_timeout", TIME_LIMIT, "How long the check may take."),
        Variable(
            "gpu_deploy_timeout",
            "transfer_timeout",
            TIME_LIMIT,
            "How long pushing, checking or unpacking an archive may each take.",
        ),
        Variable(
            "gpu_deploy_keep",
            "keep",
            whole_number(1),
            "How many releases to keep. The current and the previous one always stay. Of an older release, only the "
            "files that the job wrote stay.",
        ),
    ),
    "job": (
        Variable(
            "gpu_job_name",
            "name",
            Type(parsers.job_names, "raw"),
            "Chooses jobs: one name, several, or a glob such as `lr-*`. A name also names the job's unit, records and "
            "log folder. Without `gpu_jobs`, the job is `train` by default.",
            option="job_name",
        ),
        Variable(
            "gpu_job_command",
            "command",
            COMMAND,
            "The job. A string is shell code, run by Bash with `pipefail`. A list is argv. "
            "Unset, the recorded command stays.",
        ),
        Variable(
            "gpu_job_extra_args",
            "extra_args",
            Type(parsers.arguments, "raw"),
            "Arguments appended to the command, such as `--lr 0.1`. A restart, and a start that goes on, keep them. "
            "`[]` drops them.",
        ),
        Variable(
            "gpu_job_resume_args",
            "resume_args",
            Type(parsers.arguments, "raw"),
            "Arguments that make the job go on from its checkpoint, such as `--resume last`. They are recorded with "
            "the deployment, and appended whenever a start goes on. `[]` makes one restart begin afresh.",
            added="1.1.0",
        ),
        Variable(
            "gpu_job_resume",
            "resume",
            FLAG,
            "`true` makes a start go on from the last run, and `false` makes it begin afresh. Unset, a start that "
            "could overwrite an earlier run's work is refused, unless it is a restart of a job with resume arguments. "
            "The watch always uses a job's resume arguments, unless `-e` gives `false`.",
            added="2.0.0",
        ),
        Variable(
            "gpu_job_service",
            "service",
            FLAG,
            "Whether systemd starts the job again after a crash and at boot. By default it does not. "
            "A reset still stops it for good.",
            added="1.1.0",
        ),
        Variable("gpu_job_venv", "venv", PATH, "A virtual environment in the container, whose `bin` leads the PATH."),
        Variable(
            "gpu_job_chdir",
            "chdir",
            PATH,
            "The working folder. By default the release, or else the folder of the first single file, or else the "
            "user's home.",
        ),
        Variable(
            "gpu_job_env",
            "env",
            ENVIRONMENT,
            "Environment variables, as a mapping. They stay out of output, command lines and world-readable files.",
        ),
        Variable(
            "gpu_job_public_env",
            "public_env",
            ENVIRONMENT,
            "Environment variables that are no secrets. They are laid over `gpu_job_env`, and their values are not "
            "masked.",
            added="1.2.0",
        ),
        Variable(
            "gpu_job_user",
            "user",
            Type(values.user, "str"),
            "The user in the container that check, smoke test and job run as. By default root.",
        ),
        Variable(
            "gpu_job_smoke",
            "smoke",
            COMMAND,
            "A short command that may use the GPUs. It runs after the reset, and the GPUs must be free again after it.",
        ),
        Variable("gpu_job_smoke_timeout", "smoke_timeout", TIME_LIMIT, "How long the smoke test may take."),
        Variable(
            "gpu_job_wait",
            "wait",
            FLAG,
            "Whether to prove that the job has started. If not, it is reported as unverified.",
        ),
        Variable(
            "gpu_job_start_timeout",
            "start_timeout",
            TIME_LIMIT,
            "The time within which the job must hold GPU memory, be ready and answer its probe.",
        ),
        Variable(
            "gpu_job_gpus",
            "gpus",
            whole_number(0),
            "On how many GPUs the job must hold memory. By default 1. 0 suits a server that loads on its first "
            "request, and a job that needs no GPU.",
        ),
        Variable(
            "gpu_job_ready",
            "ready",
            PATTERN,
            "A regular expression that a line of the log must match before the job counts as started.",
        ),
        Variable(
            "gpu_job_probe",
            "probe",
            COMMAND,
            "A command, such as a request to a server, that must succeed before the job counts as started. It is run "
            "as the job is, again and again until the start timeout.",
            added="1.1.0",
        ),
        Variable("gpu_job_settle", "settle", DURATION, "For how long the job must then stay up.", option="job_settle"),
        Variable(
            "gpu_job_address",
            "address",
            TEXT,
            "The container's address for the other ranks of a job that spans nodes. By default its own IPv4 address.",
        ),
    ),
    "watch": (
        Variable(
            "gpu_watch_stall",
            "stall",
            TIME_LIMIT,
            "How long a job may go without progress before it counts as stalled. Allow for its longest checkpoint or "
            "evaluation.",
            option="watch_stall",
            added="1.1.0",
        ),
        Variable(
            "gpu_watch_startup",
            "startup",
            TIME_LIMIT,
            "How long after its start a job may be quiet, or fail its probe. By default twice `gpu_watch_stall`.",
            option="watch_startup",
            added="1.1.0",
        ),
        Variable(
            "gpu_watch_progress",
            "progress",
            PATTERN,
            "A regular expression for the log lines that show progress, best with their count, such as `step [0-9]+`. "
            "Without it or `gpu_watch_files`, any output is progress, and a hung job is reported but never resumed.",
            option="watch_progress",
            added="1.1.0",
        ),
        Variable(
            "gpu_watch_files",
            "files",
            TEXTS,
            "Globs, relative to the job's working folder, for files whose change is progress, such as "
            "`checkpoints/*.pt`. A folder stands for all files below it.",
            option="watch_files",
            added="1.2.0",
        ),
        Variable(
            "gpu_watch_probe_timeout",
            "probe_timeout",
            TIME_LIMIT,
            f"How long each of the {PROBE_TRIES} tries of a job's recorded `gpu_job_probe` may take.",
            option="watch_probe_timeout",
            added="1.1.0",
        ),
        Variable(
            "gpu_watch_restarts",
            "restarts",
            whole_number(0),
            "Resumes a job after a failed exit, a reboot, a failed probe or declared progress that has stopped, until "
            "this many restarts in a row have got no further. With 0, it is only reported.",
            option="watch_restarts",
            added="1.1.0",
        ),
    ),
    "hold": (
        Variable(
            "gpu_hold_for",
            "duration",
            DURATION,
            "For how long from now to hold the container, or its `gpu_devices`. `0` lifts the hold.",
            option="hold_for",
            added="1.1.0",
        ),
        Variable(
            "gpu_hold_reason",
            "reason",
            Type(parsers.hold_reason, "str"),
            "What to tell whoever runs into the hold. A new hold needs one, and a renewed hold keeps its own.",
            option="hold_reason",
            added="1.1.0",
        ),
        Variable(
            "gpu_hold_override",
            "override",
            FLAG,
            "Stop the job even if it is under a hold, or lift someone else's hold. That is recorded.",
            option="hold_override",
            added="1.1.0",
        ),
    ),
    "logs": (
        Variable(
            "gpu_logs_run",
            "run",
            NAME,
            "Whose log: `latest`, `previous`, `all`, a run's number in the list, or the name of its log.",
            option="logs_run",
            added="1.1.0",
        ),
        Variable(
            "gpu_logs_lines",
            "lines",
            Type(parsers.line_count, "int"),
            f"How many lines of a log to show, counted from its end. At most {parsers.MOST_LINES}.",
            option="logs_lines",
            added="1.1.0",
        ),
        Variable(
            "gpu_logs_match",
            "match",
            PATTERN,
            "A regular expression. Only the lines that match it are shown.",
            option="logs_match",
            added="1.1.0",
        ),
        Variable(
            "gpu_logs_dest",
            "dest",
            TEXT,
            "A folder on the controller in which to save the whole log, as `<node>/<vmid>/<job>/<name of the log>`.",
            option="logs_dest",
            added="1.1.0",
        ),
    ),
    "exec": (
        Variable(
            "gpu_exec_command",
            "command",
            COMMAND,
            "The command to run as the job would. A string is shell code, a list is argv.",
            option="exec_command",
            added="1.1.0",
        ),
        Variable(
            "gpu_exec_timeout",
            "timeout",
            TIME_LIMIT,
            "How long the command may take.",
            option="exec_timeout",
            added="1.1.0",
        ),
    ),
    "wait": (
        Variable(
            "gpu_wait_timeout",
            "timeout",
            TIME_LIMIT,
            "How long to wait for the job's end. The job keeps running afterwards. Unset, there is no limit.",
            option="wait_timeout",
            added="1.2.0",
        ),
    ),
    "fetch": (
        Variable(
            "gpu_fetch_paths",
            "paths",
            Type(parsers.relative_globs, "list", "str"),
            "Paths or globs to copy, relative to the folder that the job runs in. By default, its shared paths. A `!` "
            "before one leaves its matches out.",
            option="fetch_paths",
            added="1.2.0",
        ),
        Variable(
            "gpu_fetch_dest",
            "dest",
            TEXT,
            "A folder on the controller. Each run gets a folder in it, and `<node>/<vmid>/<job>/` leads to the "
            "newest copy.",
            option="fetch_dest",
            added="1.2.0",
        ),
    ),
}
GROUPS = {
    group: [each._replace(group=group, option=each.option or each.field) for each in variables]
    for group, variables in _BY_GROUP.items()
}
VARIABLES = {each.name: each for variables in GROUPS.values() for each in variables}
OPTIONS = {each.option: each for each in VARIABLES.values()}
# Those that a container or a job can override.
JOB_OPTIONS = {option: each for option, each in OPTIONS.items() if each.group != "play"}
OPTION_OF_VARIABLE = {each.name: option for option, each in JOB_OPTIONS.items()}
