"""The systemd unit of a job or smoke test, and the hook through which it records what happens to it. No I/O."""

from __future__ import annotations

from collections.abc import Sequence

from ..._gpu.smi import Gpu
from ..._linux.process import DEVICES_VARIABLE
from ..._linux.script import Script, ShellFunction
from ..deployment import Job, StartChecks
from ..launch import LINGER_POLLS, Account
from ..programs import EXITS_FOLDER, NOTE_PROGRAMS, PRINT_HOLDERS, table_of
from ..runs import ALWAYS_RESTART, PRINT_BOOT
from ..stops import APPEND_EVENT

_RESTART_SECONDS = 2
NO_RESTART = "Restart=no"

# With OOMPolicy=continue, systemd's result says nothing of the OOM killer.
_HAD_OOM_KILL = ShellFunction("""
    had_oom_kill() {
      while read -r key count; do
        if [ "$key" = oom_kill ] && [ "$count" != 0 ]; then return 0; fi
      done <"/sys/fs/cgroup/system.slice/$1/memory.events"
      return 1
    }""")
# `systemctl stop` runs no hook for a unit that has ended, but it does stop the units that are PartOf that unit.
# So a job leaves such a unit behind, which runs no process and only records the stop.
# A service needs that only after an exit with 0. After any other end, systemd keeps its unit active.
_AWAIT_DISMISSAL = ShellFunction("""
    await_dismissal() {
      timeout 5 systemd-run --collect --unit "$1" -p "PartOf=$2" -p DefaultDependencies=no -p Type=oneshot \\
        -p RemainAfterExit=yes -p "ExecStop=-/bin/sh $3 dismissed" /bin/true
    }""")
# systemd runs the "stopping" hook in two cases. If MAINPID is set, someone has asked to stop the running command.
# If not, the command has exited, and systemd is about to kill the processes that it left behind.
_ON_EVENT = ShellFunction(
    """
    on_unit_event() {
      unit=$1 stem=$2 events=$3 polls=$4 marker=$5 service=$6 table=$7 exits=$8
      exec >/dev/null 2>&1
      case $9 in
        started)
          if [ -e "$events" ] && [ -e "$stem.resume" ]; then mv "$stem.resume" "$stem.sh"; fi
          rm -f "$stem.exit" "$stem.left" "$stem.stayed" "$table"
          [ ! -f "/run/systemd/transient/$marker" ] || timeout 5 systemctl stop "$marker"
          append_event "$events" "started $(print_boot)";;
        stopping)
          [ -z "${MAINPID-}" ] || append_event "$events" "stopping $(systemctl is-system-running)"
          print_unit_members "$unit" >"$stem.left"
          while [ "${EXIT_STATUS-}" = 0 ] && [ $((polls -= 1)) -ge 0 ]; do
            print_unit_members "$unit" >"$stem.stayed"
            # A job waits only for what is left on a GPU.
            [ -z "$marker" ] || [ -n "$(print_unit_holders "$unit")" ] || break
            [ -s "$stem.stayed" ] || break
            sleep 0.1
          done
          # shellcheck disable=SC2046
          [ "${EXIT_STATUS-}" != 0 ] || note_programs "$table" "$exits" left $(print_unit_holders "$unit");;
        ended)
          result=${SERVICE_RESULT-}
          if [ "$result" != timeout ] && had_oom_kill "$unit"; then result=oom-kill; fi
          if [ -n "$marker" ] && { [ "$service" = 0 ] || [ "${EXIT_STATUS-}" = 0 ]; }; then
            case $(tail -n 1 "$events") in *" started "*) await_dismissal "$marker" "$unit" "$stem.hook";; esac
          fi
          note_programs "$table" "$exits" -
          append_event "$events" "ended $result ${EXIT_CODE-} ${EXIT_STATUS-}"
          echo "$result ${EXIT_CODE-} ${EXIT_STATUS-}" >"$stem.exit";;
        dismissed)
          [ ! -e "$stem.exit" ] || [ "$(systemctl is-system-running)" = stopping ] || append_event "$events" dismissed;;
      esac
    }""",
    PRINT_HOLDERS,
    NOTE_PROGRAMS,
    _HAD_OOM_KILL,
    _AWAIT_DISMISSAL,
    APPEND_EVENT,
    PRINT_BOOT,
)


def hook_text(name: str, stem: str, log: str, events: str | None, service: bool) -> str:
    """Writes the script that the unit runs as it starts and stops. A smoke test has no events file."""
    marker = name.replace("gpuops-job-", "gpuops-ended-", 1) if events else ""
    call = _ON_EVENT(name, stem, events or "/dev/null", LINGER_POLLS, marker, int(service), table_of(log), EXITS_FOLDER)
    return str(Script([f'{call.commands[0]} "$1"\n'], call.definitions))


def restart_line(job: Job, checks: StartChecks) -> str:
    """Says when systemd starts a job again. A server is never done, while a service without a probe may be."""
    if not job.service:
        return NO_RESTART
    return ALWAYS_RESTART if checks.probe else "Restart=on-failure"


def unit_text(
    name: str, stem: str, log: str, account: Account, gpus: Sequence[Gpu], seconds: float | None, restart: str
) -> str:
    """Writes the unit. It is the same from run to run where it can be, which saves a daemon-reload."""
    lines = [
        "# Written by gpuops.proxmox, and replaced at the next start.",
        "[Unit]",
        f"Description={name.removesuffix('.service').replace('-', ' ', 2)}",
        "After=network.target",
        "StartLimitIntervalSec=0",
        "[Service]",
        f"User={account.name}",
        "ExecStart=/bin/sh -s",
        f"StandardInput=file:{stem}.sh",
        f"StandardOutput=append:{log}",
        "StandardError=inherit",
        # systemd forgets how a unit ended once it unloads it.
        f"ExecStartPre=-+/bin/sh {stem}.hook started",
        f"ExecStop=-+/bin/sh {stem}.hook stopping",
        f"ExecStopPost=-+/bin/sh {stem}.hook ended",
        "OOMPolicy=continue",  # the job decides what a lost worker means
        "IgnoreSIGPIPE=no",
        "LimitMEMLOCK=infinity",
        "LimitNOFILE=1048576",
        "LimitNPROC=infinity",
        "TasksMax=infinity",
    ]
    if gpus:
        lines.append(f"Environment={DEVICES_VARIABLE}={','.join(gpu.uuid for gpu in gpus)}")
    if seconds:
        lines += [f"RuntimeMaxSec={seconds:.3f}", "TimeoutStopSec=5"]
    lines.append(restart)
    if restart != NO_RESTART:
        # Without RestartForceExitStatus, systemd takes a death by one of these signals for a clean end.
        lines += ["RestartForceExitStatus=HUP INT TERM PIPE", f"RestartSec={_RESTART_SECONDS}"]
        lines += ["[Install]", "WantedBy=multi-user.target"]
    return "\n".join(lines) + "\n"
