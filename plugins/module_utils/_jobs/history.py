"""A job's deployments in their order, and the way back through them. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .deployment import Deployment, PlacedFile, Release

CURRENT_AND_PREVIOUS = 2
_FEWEST_KEPT = 20
_FOUND = "(found in the container)"


class History(NamedTuple):
    """A job's deployments, oldest first."""

    deployments: list[Deployment]
    current_number: int | None = None
    switching: bool = False  # a switch began and may not have ended
    last_started: int | None = None  # not stored here: it comes from the record of the last run

    def numbered(self, number: int | None) -> Deployment | None:
        """Finds a deployment by its number."""
        return next((each for each in self.deployments if each.number == number), None)

    @property
    def current(self) -> Deployment | None:
        """The deployment that was switched to last."""
        return self.numbered(self.current_number)

    @property
    def previous(self) -> Deployment | None:
        """The deployment that a plain rollback from the current one leads to."""
        return self.way_back(self.current)

    @property
    def last_good(self) -> Deployment | None:
        """The nearest deployment that was proved to run."""
        candidates = (*self._lineage(self.current), *reversed(self.deployments))
        return next((deployment for deployment in candidates if deployment.proved), None)

    def as_recorded(self, deployment: Deployment) -> Deployment:
        """Returns the record of a deployment. A new one is returned as it is, unless the current one equals it."""
        if deployment.number:
            return self.named(str(deployment.number))
        return self.current if self.current and deployment.same_as(self.current) else deployment

    def way_back(self, start: Deployment | None) -> Deployment | None:
        """Finds the nearest deployment before this one that has not failed."""
        return next((earlier for earlier in self._lineage(start)[1:] if earlier.proved is not False), None)

    def named(self, name: str) -> Deployment:
        """Finds a deployment by "current", "previous", "running", number, release id or git revision.

        "running" is the one that was started last, even if it has ended. Of several that fit, one that
        has not failed wins, then the commit without edits on top of it, then a proved one, and then the newest.
        """
        found = {"current": self.current, "previous": self.previous, "running": self.numbered(self.last_started)}.get(
            name
        )
        if name.isdigit() and name.isascii():
            found = self.numbered(int(name))
        if not found and len(name) >= 6:
            fitting = [
                (
                    each.proved is not False,
                    each.release.name.startswith(name) or not each.release.dirty,
                    bool(each.proved),
                    each.number,
                )
                for each in self.deployments
                if each.release
                and (each.release.name.startswith(name) or (each.release.revision or "").startswith(name))
            ]
            found = self.numbered(max(fitting)[-1]) if fitting else None
        if not found:
            known = ", ".join(f"{each.number}{' failed' if each.proved is False else ''}" for each in self.deployments)
            what = f"{name} deployment" if name in ("current", "previous", "running") else f"deployment {name}"
            raise GpuOpsError("no_deployment", f"there is no {what} (deployments: {known or 'none'})")
        return found

    def switched_to(self, deployment: Deployment, by: str, at: int) -> History:
        """Makes a deployment the current one, and records it if it is new."""
        if deployment.number:
            return self._replace(current_number=deployment.number)
        number = max((each.number for each in self.deployments), default=0) + 1
        recorded = deployment._replace(
            number=number, previous=self.current_number, by=by, at=at, proved=None, lineups=[]
        )
        return self._replace(deployments=[*self.deployments, recorded], current_number=number)

    def judged(self, number: int, started: bool) -> History:
        """Records how a start went. A deployment that has run once stays proved: a later failure has another cause."""
        marked = [
            each._replace(proved=started) if each.number == number and not each.proved else each
            for each in self.deployments
        ]
        return self._replace(deployments=marked)

    def with_lineup(self, lineup: str | None) -> History:
        """Records that the current deployment was deployed together with ranks whose code has this hash."""
        current = self.current
        if not lineup or not current or lineup in (current.lineups or ()):
            return self
        marked = current._replace(lineups=[*(current.lineups or ()), lineup][-_FEWEST_KEPT:])
        return self._replace(deployments=[marked if each is current else each for each in self.deployments])

    def replacing(self, files: Sequence[PlacedFile], deployment: Deployment, by: str, at: int) -> History:
        """Switches to a deployment that replaces these files.

        Files that no deployment accounts for become one first, so that a rollback can bring them back.
        """
        current = self.current
        known_sources = self.deployments if self.switching else [current] if current else []
        found = {each.dest: each for each in files if not any(each in one.files for one in known_sources)}
        if not found:
            return self.switched_to(deployment, by, at)
        base = current or deployment._replace(release=None)
        as_found = list({**{each.dest: each for each in base.files}, **found}.values())
        history = self.switched_to(base._replace(files=as_found, number=0), _FOUND, at)
        return history.switched_to(deployment._replace(number=0) if deployment == current else deployment, by, at)

    def with_commit(self, release: Release) -> History:
        """Labels a release with its commit, if it was deployed first and committed later."""

        def labelled(each: Deployment) -> Deployment:
            old = each.release
            stale = old and old.path == release.path and (old.dirty or not old.revision)
            return each._replace(release=release) if stale else each

        if release.dirty or not release.revision:
            return self
        return self._replace(deployments=[labelled(each) for each in self.deployments])

    def rollback_target(self, last_started: int | None) -> Deployment:
        """Chooses where a plain rollback leads. One that was cut off before its start is finished first."""
        cut_off = self.current is not None and self.way_back(self.numbered(last_started)) is self.current
        return self.named("current" if cut_off else "previous")

    def _lineage(self, start: Deployment | None) -> list[Deployment]:
        """Lists a deployment, the one that it replaced, and so on."""
        line: list[Deployment] = []
        step = start
        while step and step not in line:
            line.append(step)
            step = self.numbered(step.previous)
        return line

    def _indispensable(self) -> list[Deployment]:
        """Lists the deployments that a restart, a resume or a rollback may need."""
        needed = (self.current, self.previous, self.last_good, self.numbered(self.last_started))
        return [deployment for deployment in needed if deployment]

    def releases_to_keep(self, dest: str, keep: int) -> set[str]:
        """Names the release folders under `dest` that pruning must leave."""

        def names(deployments: Iterable[Deployment]) -> list[str]:
            found = (each.release.name for each in deployments if each.release and each.release.dest == dest)
            return list(dict.fromkeys(found))

        newest = names(reversed(self.deployments))[:keep]
        return {*newest, *names(self._lineage(self.current))[:CURRENT_AND_PREVIOUS], *names(self._indispensable())}

    def trimmed(self, keep: int, removed_paths: Iterable[str], last_started: int | None) -> History:
        """Forgets old deployments and those whose release is gone, and closes the gaps in the way back."""
        gone = set(removed_paths)
        usable = [each for each in self.deployments if not (each.release and each.release.path in gone)]
        kept = {last_started, *(each.number for each in (*usable[-max(keep, _FEWEST_KEPT) :], *self._indispensable()))}

        def relinked(deployment: Deployment) -> Deployment:
            earlier = (each.number for each in self._lineage(deployment)[1:] if each.number in kept)
            return deployment._replace(previous=next(earlier, deployment.previous))

        return self._replace(deployments=[relinked(each) for each in self.deployments if each.number in kept])
