"""Works out which deployment is wanted, and whether the container has its release. Changes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.manifest import Manifest, SourceFile, SourceTree, and_above, as_git_sees, lies_in
from .._core.settings import FileSpec
from .._core.text import some_of
from .._jobs.accounts import find_account, find_owner
from .._jobs.deployment import Deployment, PlacedFile, Release, job_from
from .._jobs.history import History
from .._jobs.launch import Account
from .._jobs.store import JobStore
from .._target.container import Container
from .build import build_id
from .drift import changes
from .releases import SELECTION, ReleaseRecord, Releases
from .single_files import Files
from .unchanged import LiveRun


class Candidate(NamedTuple):
    """The wanted deployment, and what the container has of it."""

    deployment: Deployment
    history: History
    account: Account
    on_disk: dict[str, PlacedFile]  # those of its single files that exist
    manifest: Manifest
    runs_already: bool
    needs_release: bool = False


def from_history(container: Container, store: JobStore, history: History, name: str) -> Candidate:
    """Chooses a recorded deployment, for a restart or a rollback."""
    chosen = history.rollback_target(store.last_started()) if name == "previous" else history.named(name)
    account = find_account(container.shell, chosen.job.user)
    on_disk = Files(container, store).on_disk(file.dest for file in chosen.files)
    release, manifest = chosen.release, None
    if release:
        releases = Releases(container, release.dest)
        if release.name not in releases.records():
            raise GpuOpsError("no_deployment", f"{release.path} of deployment {chosen.number} is gone")
        contents = releases.contents(release.name)
        manifest, drift = contents.manifest, releases.folder(release, contents).drift()
        if drift.paths:
            container.outcome.note(f"Release {release.name} {drift}, and runs as it is.")
    live = LiveRun.find(container, store, history)
    return Candidate(chosen, history, account, on_disk, manifest or {}, bool(live and live.runs(chosen, on_disk)))


class FromSources:
    """Chooses the deployment that the settings and the controller's sources describe."""

    def __init__(
        self, container: Container, store: JobStore, history: History, single_files: Mapping[str, SourceFile]
    ) -> None:
        self._container = container
        self._history = history
        specs = container.settings.deploy.files
        job, proof = job_from(container.settings, history.current)
        self._account = find_account(container.shell, job.user)
        self._on_disk = Files(container, store).on_disk(spec.dest for spec in specs)
        self._wanted = Deployment(None, [self._placed(spec, single_files[spec.src]) for spec in specs], job, proof)
        self._live = LiveRun.find(container, store, history)

    def _placed(self, spec: FileSpec, source: SourceFile) -> PlacedFile:
        """What a single file is to become. One that is there keeps its mode and owner unless told otherwise."""
        there = self._on_disk.get(spec.dest)
        owner = there.owner if there else self._account.owner
        if spec.owner:
            owner = find_owner(self._container.shell, spec.owner)
        return PlacedFile(spec.dest, source["sha256"], spec.mode or (there.mode if there else source["mode"]), owner)

    def _runs(self, release: Release | None) -> bool:
        return self._live is not None and self._live.runs(self._wanted._replace(release=release), self._on_disk)

    def _candidate(self, release: Release | None, manifest: Manifest, needs_release: bool = False) -> Candidate:
        history = self._history.with_commit(release) if release else self._history
        chosen = history.as_recorded(self._wanted._replace(release=release))
        runs_already = not needs_release and self._runs(release)
        return Candidate(chosen, history, self._account, self._on_disk, manifest, runs_already, needs_release)

    def without_release(self) -> Candidate:
        """The candidate where only single files are deployed."""
        if self._container.settings.deploy.build:
            raise GpuOpsError(
                "bad_input",
                "gpu_deploy_build is set, but single files have no release to build in",
                "Deploy a folder with gpu_deploy_src and gpu_deploy_dest.",
            )
        return self._candidate(None, {})

    def with_release(self, dest: str, tree: SourceTree) -> Candidate:
        """Makes the candidate with an existing release of this source, or else with a new one."""
        releases = Releases(self._container, dest)
        for record in self._fitting_releases(releases, tree):
            release = record.release._replace(revision=tree["revision"], dirty=tree["dirty"])
            manifest = self._manifest_if_fit(releases, release, record, tree)
            if manifest:
                return self._candidate(release, manifest)
        release = Release(dest, releases.free_name(tree["id"]), tree["id"], tree["revision"], tree["dirty"])
        return self._candidate(release, tree["manifest"], needs_release=True)

    def _fitting_releases(self, releases: Releases, tree: SourceTree) -> list[ReleaseRecord]:
        """The releases of this user and build that may have this content, with those that are in use first."""
        in_use = [self._live.deployment if self._live else None, self._history.current]
        preferred = [one.release.name for one in in_use if one and one.release and one.release.dest == releases.dest]

        fitting = [
            record
            for record in releases.records().values()
            if (record.owner, record.build, record.building) == (self._account.owner, build_id(self._wanted), False)
            and (record.release.id == tree["id"] or record.release.name in preferred)
        ]
        return sorted(fitting, key=lambda one: ([*preferred, one.release.name].index(one.release.name), -one.at))

    def _manifest_if_fit(
        self, releases: Releases, release: Release, record: ReleaseRecord, tree: SourceTree
    ) -> Manifest | None:
        """An altered release is never repaired in place. It is used only by a job that keeps running from it."""
        note, contents = self._container.outcome.note, releases.contents(release.name)
        live = self._live if self._runs(release) else None
        # A file that was only chosen otherwise, by another play or an earlier version, is no reason for a restart.
        chosen_otherwise = [*contents.home, *(tree["disputed"] if record.selection < SELECTION else ())] if live else []
        if not _has_same_content(contents.manifest, tree, {*tree["home"], *chosen_otherwise}):
            return None
        drift = releases.folder(release, contents).drift()
        if drift.paths and not (live and live.began_unedited(release, drift.paths)):
            note(f"Release {release.name} {drift}.")
            return None
        if drift.paths:
            note(f"Release {release.name} {drift}. The job goes on running from it.")
        differing = [
            each for each in changes(contents.manifest, tree["manifest"]) if not lies_in(each["path"], tree["home"])
        ]
        if extra := [each["path"] for each in differing if each["change"] == "removed"]:
            note(f"The running release {release.name} still holds what is no longer shipped: {some_of(extra)}.")
        if lacking := [each["path"] for each in differing if each["change"] == "added"]:
            note(f"The running release was shipped without {some_of(lacking)}. The next release will have that too.")
        return contents.manifest


def _has_same_content(recorded: Manifest, tree: SourceTree, optional: set[str]) -> bool:
    """Whether a release holds this source, apart from the umask. Either may lack what lies at the `optional` paths."""
    old, new = (as_git_sees(each) if tree["by_git"] else each for each in (recorded, tree["manifest"]))
    above = {folder for path in optional for folder in and_above(path)}

    def may_lack(path: str) -> bool:
        is_folder = (old.get(path) or new[path]).startswith("d")
        return (is_folder and (tree["by_git"] or path in above)) or not optional.isdisjoint(and_above(path))

    return all(old[path] == new[path] for path in old.keys() & new.keys()) and all(
        map(may_lack, old.keys() ^ new.keys())
    )
