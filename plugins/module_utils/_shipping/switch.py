"""Makes a deployment whose content is in the container the current one."""

from __future__ import annotations

import time

from .._core.failure import GpuOpsError
from .._jobs.deployment import Deployment, PlacedFile
from .._jobs.history import History
from .._jobs.store import REPLACE_LINK, JobStore
from .._linux.script import program
from .._target.container import Container
from .files import Files


class Switch:
    """Puts one deployment's single files in place, and points `current` at its release."""

    def __init__(
        self, container: Container, store: JobStore, deployment: Deployment, on_disk: dict[str, PlacedFile]
    ) -> None:
        self._container = container
        self._store = store
        self._files = Files(container, store)
        self._deployment = deployment
        self._on_disk = on_disk
        self.outdated = [file for file in deployment.files if on_disk.get(file.dest) != file]

    def spare_edits(self) -> None:
        """Leaves files that were edited in the container as they are, and only brings back those that are gone."""
        for file in self._replaced():
            self._container.outcome.note(f"{file.dest} was edited in the container, and runs as it is.")
        self.outdated = [file for file in self.outdated if file.dest not in self._on_disk]

    def refuse_links(self) -> None:
        """Fails if a file would take the place of a link, which no rollback could bring back."""
        for dest, target in self._files.links_among(file.dest for file in self.outdated).items():
            raise GpuOpsError(
                "write_failed",
                f"{dest} is a link to {target}, and would be replaced by a file",
                "Give dest the path that the link leads to, or remove the link.",
            )

    def _replaced(self) -> list[PlacedFile]:
        return [self._on_disk[file.dest] for file in self.outdated if file.dest in self._on_disk]

    def prepare(self) -> None:
        """Does all that needs space, so that only renames are left."""
        deployment = self._deployment
        if self.outdated and self._files.lacking(self.outdated):
            raise GpuOpsError("no_deployment", f"the kept files of deployment {deployment.number} are gone")
        if (
            deployment.release
            and self._container.shell.run(program("test", "-d", deployment.release.path), "test").status
        ):
            raise GpuOpsError("no_deployment", f"{deployment.release.path} is gone")
        self._files.keep_copies(self._replaced())
        self._files.prepare(self.outdated)

    def carry_out(self, history: History, operator: str) -> History:
        """Makes the switch. It is recorded as begun first, which lets the next run finish one that was cut off."""
        release = self._deployment.release
        history = history.replacing(self._replaced(), self._deployment, operator, int(time.time()))
        self._store.save_history(history._replace(switching=True))
        self._container.outcome.changed = True
        self._files.place(self.outdated)
        if release:
            script = REPLACE_LINK(f"{release.dest}/current", f"releases/{release.name}")
            self._container.shell.write(script, "switching the current link")
        history = history._replace(switching=False)
        self._store.save_history(history)
        return history
