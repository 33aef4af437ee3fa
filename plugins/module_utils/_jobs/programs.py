"""Notes which of a run's processes hold a GPU, and looks up how they ended, since a script may not pass that on.

A run's table lies beside its log. Each line has a PID, the PID of its launcher, a status and a name. The launcher is
the ancestor that a shell started, such as torchrun. A launcher without a GPU has a line too, with 0 as its launcher.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from signal import Signals
from typing import NamedTuple

from .._core.mask import shorten
from .._linux.script import ShellFunction
from .._target.secrets import STATE_ROOT
from .events import Exit, parse_exit

EXITS_FOLDER = f"{STATE_ROOT}/.exits"  # has the kernel's records
TABLE = "programs"  # the ending of the table's file
NOT_ON_RECORD = "only that status counts, since the kernel has not recorded how its GPU program ended"
_RUNNING, _LOST, _LEFT = "-", "?", "left"  # any other status is a number, as wait() gives it
_LINE = re.compile(r"^([0-9]{1,10}) ([0-9]{1,10}) ([0-9]{1,10}|-|\?|left) ?(.*)$", re.MULTILINE)
_SIGNAL_NAMES = {int(known): known.name.removeprefix("SIG") for known in Signals}

IS_SHELL = ShellFunction("""
    is_shell() {
      for shell in /bin/sh /bin/bash $(cat /etc/shells 2>/dev/null); do
        # shellcheck disable=SC3013
        if [ "$1" -ef "$shell" ]; then return 0; fi
      done
      return 1
    }""")
# Only shell builtins read the list of PIDs, because any program that the hook started would be in that list.
PRINT_MEMBERS = ShellFunction("""
    print_unit_members() {
      for layout in "" /systemd; do
        file=/sys/fs/cgroup$layout/system.slice/$1/cgroup.procs
        [ ! -e "$file" ] || while read -r pid; do [ "$pid" = $$ ] || echo "$pid"; done <"$file"
      done
    }""")
# The memory map of a process that is stuck in the driver blocks its reader. So a module passes its own list instead.
PRINT_HOLDERS = ShellFunction(
    """
    print_unit_holders() {
      print_unit_members "$1" | sed 's,.*,/proc/&/maps,' | xargs -r grep -ls ' /dev/nvidia[0-9]' | cut -d/ -f3
    }""",
    PRINT_MEMBERS,
)
# A record is struct acct_v3: 16 words, of which the first has the version, the second the status, the fifth the PID.
# The kernel writes it before the process becomes a zombie.
PRINT_PROGRAMS = ShellFunction("""
    print_programs() (
      table=$1 records=$2/records
      [ -s "$table" ] || exit 0
      while read -r pid launcher status title; do
        if [ "$status" = - ] && ! grep -qs '^State:.[^ZX]' "/proc/$pid/status"; then
          [ -e "/proc/$pid" ] || status='?'
          found=$(od -An -v -w64 -tu4 "$records" "$records.old" 2>/dev/null | grep -m1 -E "^( +[0-9]+){4} +$pid ") || :
          # shellcheck disable=SC2086
          set -- $found
          [ $((${1:-0} >> 8 & 255)) != 3 ] || status=$2
        fi
        printf '%s\\n' "$pid $launcher $status $title"
      done <"$table"
    )""")
# A fork of a holder, such as a data loader's worker, only inherits the mapping, and keeps it as an orphan.
# Of the fields after the name in a stat line, the second is the parent, and the seventh has the flag of a fork.
_DESCRIBE_HOLDER = ShellFunction(
    """
    describe_holder() (
      holder=$1 holders=$2 launcher=$1
      [ -e "/proc/$holder" ] || exit 0
      while stat=$(cat "/proc/$launcher/stat" 2>/dev/null); do
        # shellcheck disable=SC2086
        set -- ${stat##*) }
        if [ "$launcher" = "$holder" ] && [ $(($7 & 64)) != 0 ]; then
          case " 1 $holders " in *" $2 "*) exit 0;; esac
        fi
        if [ "$2" -le 1 ] || is_shell "/proc/$2/exe"; then break; fi
        launcher=$2
      done
      printf '%s\\n' "$holder $launcher - $(head -n 1 "/proc/$holder/comm" 2>/dev/null)"
      case " $holders " in *" $launcher "*) exit 0;; esac
      printf '%s\\n' "$launcher 0 - $(head -n 1 "/proc/$launcher/comm" 2>/dev/null)"
    )""",
    IS_SHELL,
)
# TABLE FOLDER MARK PID...: a new holder replaces those that have ended, as a retry does. All that run get the mark.
NOTE_PROGRAMS = ShellFunction(
    """
    note_programs() (
      table=$1 folder=$2 mark=$3
      shift 3
      umask 077
      exec 9<"${table%/*}"
      flock -w 5 9
      known=$(print_programs "$table" "$folder")
      new=$(for pid; do echo "$known" | grep -q "^$pid " || describe_holder "$pid" "$*"; done)
      [ -z "$new" ] || known=$(printf '%s\\n' "$known" "$new" | grep '^[0-9]* [0-9]* - ' | sort -un)
      known=$(printf %s "$known" | sed "s/^\\([0-9]* [0-9]*\\) - /\\1 $mark /")
      [ "$known" = "$(cat "$table" 2>/dev/null)" ] && exit 0
      printf '%s\\n' "$known" >"$table.new" && mv -f "$table.new" "$table"
    )""",
    PRINT_PROGRAMS,
    _DESCRIBE_HOLDER,
)


class Program(NamedTuple):
    """One line of the table."""

    pid: int
    launcher: int
    status: str
    name: str

    @property
    def exit(self) -> Exit | None:
        """How it ended, if the kernel has told."""
        if not self.status.isdecimal():
            return None
        code, signal = int(self.status) >> 8, int(self.status) & 0x7F
        return parse_exit(f"- killed {_SIGNAL_NAMES.get(signal, signal)}" if signal else f"- exited {code}")

    @property
    def failed(self) -> bool:
        """Whether it is known to have ended with anything but 0."""
        return self.status.isdecimal() and self.status != "0"


class Programs(NamedTuple):
    """What became of the programs that were last seen on a run's GPUs."""

    failure: str = ""  # a whole clause
    asked_to_end_by: str | None = None  # TERM or INT, if nothing else explains the failure
    left_behind: bool = False  # GPU work was still running when the command ended
    succeeded: bool = False  # all have ended, and the kernel has told that none failed
    lost: bool = False  # one has ended, and the kernel has no record of it


def table_of(log: str) -> str:
    """The path of a run's table."""
    return f"{log.removesuffix('.log')}.{TABLE}"


def _is_failure(program: Program, launcher: Program, forgiven: Collection[str]) -> bool:
    """A launcher that still runs may try again. One that has not failed has ended its workers on purpose."""
    if not program.exit or not program.failed or launcher.status == _RUNNING:
        return False
    return launcher.failed or program.exit.signal not in forgiven


def judge_programs(table: str, had_oom_kill: bool = False) -> Programs:
    """Judges a run's table. No I/O."""
    listed = {int(pid): Program(int(pid), int(launcher), *rest) for pid, launcher, *rest in _LINE.findall(table)}
    pairs = [(program, listed.get(program.launcher, program)) for program in listed.values()]
    forgiven = ("TERM", "INT") if had_oom_kill else ("TERM", "INT", "KILL")
    failed = [(each, each.exit) for each, launcher in pairs if each.exit and _is_failure(each, launcher, forgiven)]
    left = [each for each, launcher in pairs if each.launcher and each.status == launcher.status == _LEFT]
    if failed:
        # After one rank's error, the launcher sends TERM to the others and fails too.
        program, how = min(failed, key=lambda pair: (not pair[0].launcher, bool(pair[1].asked_by)))
        launcher = listed.get(program.launcher, program).exit
        asked_by = launcher.asked_by if launcher and launcher.signal else how.asked_by
        memory = " (out of memory)" if had_oom_kill and how.signal == "KILL" else ""
        return Programs(f"{_named(program)} {how.text}{memory}", asked_by, bool(left))
    if left:
        return Programs(f"{_named(left[0])} was still running in the background, and systemd ended it", None, True)
    statuses = {program.status for program in listed.values()}
    return Programs(succeeded=bool(statuses) and not statuses & {_RUNNING, _LOST}, lost=_LOST in statuses)


def _named(program: Program) -> str:
    return " ".join(f"its GPU program {shorten(program.name, 20)} (PID {program.pid})".split())
