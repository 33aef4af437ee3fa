"""Makes a deployment whose content is in the container the current one."""

from __future__ import annotations

import time

from .._core.failure import GpuOpsError
from .._jobs.deployment import Deployment, PlacedFile
from .._jobs.history import History
from .._jobs.store import REPLACE_LINK, JobStore
from .._linux.script import program
from .._target.container import Container
from .releases import Releases
from .single_files import Files


class Switch:
    """Puts one deployment's single files in place, and points `current` at its release.

    With `keep_edits`, files that were edited in the container stay as they are, and only those that are gone come back.
    Whoever changes anything through it holds the job's lock.
    """

    def __init__(self, container: Container, store: JobStore, deployment: Deployment, keep_edits: bool) -> None:
        self._container = container
        self._store = store
        self._files = Files(container, store)
        self._deployment = deployment
        self._on_disk = self._files.on_disk(file.dest for file in deployment.files)
        self.outdated = [file for file in deployment.files if self._on_disk.get(file.dest) != file]
        if keep_edits:
            for file in self._replaced():
                container.outcome.note(f"{file.dest} was edited in the container, and runs as it is.")
            self.outdated = [file for file in self.outdated if file.dest not in self._on_disk]
        for dest, target in self._files.links_among(file.dest for file in self.outdated).items():
            seen = f"{dest} is a link to {target}, and would be replaced by a file"  # no rollback could bring it back
            raise GpuOpsError("write_failed", seen, "Give dest the path that the link leads to, or remove the link.")

    def _replaced(self) -> list[PlacedFile]:
        return [self._on_disk[file.dest] for file in self.outdated if file.dest in self._on_disk]

    def is_needed(self, history: History) -> bool:
        """Whether something else is current, in the history or on disk."""
        release = self._deployment.release
        relinks = release is not None and Releases(self._container, release.dest).current() != release.name
        return relinks or bool(self.outdated) or history.switching or self._deployment.number != history.current_number

    def prepare(self) -> None:
        """Does all that needs space, so that only renames are left."""
        deployment, release = self._deployment, self._deployment.release
        if self._files.lacking(self.outdated):
            raise self._content_is_gone(f"the kept files of deployment {deployment.number} are gone")
        if release and self._container.shell.run(program("test", "-d", release.path), "test").status:
            raise self._content_is_gone(f"{release.path} is gone")
        self._files.keep_copies(self._replaced())
        self._files.prepare(self.outdated)

    def _content_is_gone(self, seen: str) -> GpuOpsError:
        """Makes the failure. Content that is only staged is in no history, so another deploy may have pruned it."""
        if self._deployment.number:
            return GpuOpsError("no_deployment", seen)
        return GpuOpsError("superseded", f"another deploy of job {self._store.name} has pruned what this run staged")

    def carry_out(self, lineup: str | None) -> Deployment:
        """Makes the switch if one is needed, and returns the deployment as it is recorded.

        The switch is recorded as begun first, which lets the next run finish one that was cut off.
        """
        history = recorded = self._store.history()
        deployment = self._deployment = history.as_recorded(self._deployment)
        if self.is_needed(history):
            self.prepare()
            history = history.replacing(self._replaced(), deployment, self._container.operator, int(time.time()))
            recorded = history._replace(switching=True)
            self._store.save_history(recorded)
            self._container.outcome.changed = True
            self._files.place(self.outdated)
            if release := deployment.release:
                link = f"{release.dest}/current"  # jobs may share it, so each has a draft of its own
                script = REPLACE_LINK(link, f"releases/{release.name}", f"{link}.{self._store.name}.new")
                self._container.shell.write(script, "switching the current link")
        history = history._replace(switching=False).with_lineup(lineup)
        if history != recorded:
            self._store.save_history(history)
        return history.named("current")
