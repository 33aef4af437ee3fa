"""A job or its smoke test as a systemd unit."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from shlex import quote

from .._core.values import Command
from .._gpu.smi import Gpu
from .._linux.process import Process
from .._linux.units import job_unit
from .._target.container import Container
from .._target.systemd import show_unit, start_unit
from .launch import Context, launch_script, unit_text
from .status import Exit, parse_exit, unit_processes
from .store import JobStore, link_script, write_script

_POLL_SECONDS = 0.02


class Service:
    def __init__(self, container: Container, store: JobStore, smoke: bool) -> None:
        self._container = container
        self._store = store
        self._kind = "smoke" if smoke else "job"
        self.unit = job_unit(store.name, smoke)
        self.log_link = f"{store.logs}/{'smoke' if smoke else 'latest'}.log"

    def processes(self) -> list[Process]:
        return unit_processes(self._container.reader.scan(), self.unit)

    def exit(self) -> Exit:
        """For a unit without processes. systemd writes the status a moment after the last one has gone."""
        deadline = time.monotonic() + self._container.settings.probe_timeout
        while show_unit(self._container.shell, self.unit).active and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return parse_exit(self._store.read(f"{self._kind}.exit"))

    def left_behind(self) -> set[int]:
        """The container's PIDs of what still ran when the command had exited, and was then ended by systemd."""
        lister, *listed = re.findall(r"[0-9]{1,10}", self._store.read(f"{self._kind}.left")) or [""]
        return {int(pid) for pid in listed if pid != lister}

    def install(self, context: Context, command: Command, gpus: Sequence[Gpu], seconds: float | None = None) -> str:
        """Writes script, unit and an empty log, and returns the log's path."""
        store = self._store
        stem, unit_file = f"{store.folder}/{self._kind}", f"/etc/systemd/system/{self.unit.name}"
        log = f"{store.logs}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{self._kind}-{os.urandom(2).hex()}.log"
        text = unit_text(self.unit.name, stem, self.log_link, context.account, gpus, seconds)
        # The marker outlives an interruption between writing the unit and reloading it.
        script = f"""{store.make_folder}; mkdir -p {store.logs}; rm -f {stem}.exit {stem}.left
            {write_script(f"{stem}.sh", launch_script(context, command))}
            (umask 077; : >{log}); chown {context.account.owner} {log}
            {link_script(self.log_link, os.path.basename(log))}
            if [ -e {stem}.reload ] || [ "$(cat {unit_file} 2>/dev/null)" != {quote(text.rstrip())} ]; then
              : >{stem}.reload
              {write_script(unit_file, text, "644")}
              systemctl daemon-reload; rm {stem}.reload
            fi"""
        self._container.shell.write(script, f"installing {self.unit}")
        return log

    def start(self) -> None:
        self._container.outcome.changed = True
        start_unit(self._container.shell, self.unit)
