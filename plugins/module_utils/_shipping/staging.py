"""One deployment's way into one container: bring its content, build it, check it, switch to it, and tidy up."""

from __future__ import annotations

import time

from .._core.failure import GpuOpsError
from .._core.manifest import Manifest, SourceTree, shared_paths
from .._core.mask import mask_name
from .._core.settings import source_key
from .._core.wire import FILES_BUNDLE
from .._jobs.checks import require_startable, run_check
from .._jobs.deployment import Release
from .._jobs.launch import Context
from .._jobs.status import deployment_facts
from .._jobs.store import JobStore
from .._target.container import Container
from .build import build_id, run_build
from .choice import Choice, FromSources, from_history
from .drift import changes
from .files import Files
from .links import require_link_targets
from .prune import prune
from .releases import Record, Releases
from .shared import SharedPaths
from .switch import Switch
from .upload import Uploads


class Staging:
    """Chooses the deployment and describes it. Nothing changes before `stage`."""

    def __init__(self, container: Container, uploads: Uploads, operator: str) -> None:
        self._container = container
        self._settings = settings = container.settings
        self._uploads = uploads
        self._operator = operator
        self.store = JobStore(container, settings.job.name)
        self._files = Files(container, self.store)
        self._tree: SourceTree | None = uploads.shipment["trees"].get(source_key(settings))
        self._recorded = self.store.history()
        self._choice = self._choose()
        self.deployment, self.history, self.account = self._choice[:3]
        self._switch = Switch(container, self.store, self.deployment, self._choice.on_disk)
        restarts = settings.deployment and self.deployment is self.history.current and not self.history.switching
        if restarts or self._choice.runs_already:
            self._switch.spare_edits()
        self._switch.refuse_links()
        self._installed: Record | None = None  # a release that this call has unpacked, until it is switched to
        self._shared: SharedPaths | None = None
        self._relinks = False
        self._describe()

    def _choose(self) -> Choice:
        name, dest = self._settings.deployment, self._settings.deploy.dest
        if name:
            self._tree = None
            return from_history(self._container, self.store, self._recorded, name)
        sources = FromSources(self._container, self.store, self._recorded, self._uploads.shipment["single_files"])
        return sources.with_release(dest, self._tree) if dest and self._tree else sources.without_release()

    def _releases(self, release: Release) -> Releases:
        return Releases(self._container, release.dest)

    @property
    def runs_already(self) -> bool:
        """Whether the job that is alive is this deployment."""
        return self._choice.runs_already

    @property
    def needs_switch(self) -> bool:
        """Whether something else is current, in the history or on disk."""
        on_disk = self._relinks or self._choice.needs_release or bool(self._switch.outdated)
        return on_disk or self.history.switching or self.deployment is not self.history.current

    def _describe(self) -> None:
        release = self.deployment.release
        listed = changes(self._compare_with_current(release), self._choice.manifest) if release else []
        for file in self._switch.outdated:
            listed.append({"path": file.dest, "change": "changed" if file.dest in self._choice.on_disk else "added"})
        facts = self._container.outcome.facts
        facts["deployment"] = deployment_facts(self.deployment)
        facts["changes"] = [{**change, "path": mask_name(change["path"])} for change in listed]
        facts["needs_switch"] = self.needs_switch

    def _compare_with_current(self, release: Release) -> Manifest:
        """Says what the job will find different in this release, and returns the manifest of the current one."""
        container, releases, manifest = self._container, self._releases(release), self._choice.manifest
        linked = releases.current()
        self._relinks = linked != release.name
        former = releases.records().get(linked) if linked else None
        former_manifest: Manifest = {}
        if former:
            former_manifest = releases.contents(former.release.name).manifest if self._relinks else manifest
        paths, former_paths = shared_paths(manifest), shared_paths(former_manifest)
        self._shared = SharedPaths(container, release.dest, self.account, paths, former_paths)
        if self._settings.deploy.release:  # an earlier step of this run has said it all
            return former_manifest
        notes = list(self._tree["notes"]) if self._tree else []
        if self._tree and not self.runs_already:
            require_link_targets(container, release, self._tree, former_manifest)
        notes += self._shared.warnings(
            self.history.current.release if self.history.current else None,
            in_source=self._tree["shared_content"] if self._tree else (),
            new_user=former is not None and former.owner != self.account.owner,
        )
        for note in notes:
            container.outcome.note(note)
        return former_manifest

    def _lacking_files(self) -> set[str]:
        """The hashes of the single files that the container has neither stored nor at another destination."""
        if self._settings.deployment:
            return set()
        return self._files.lacking(self._switch.outdated) - {file.sha256 for file in self._choice.on_disk.values()}

    def missing(self) -> list[str]:
        """The release id and the file hashes that the controller has yet to send."""
        release, files = self.deployment.release, self._lacking_files()
        releases = [release.id] if release and self._choice.needs_release else []
        has_bundle = self._uploads.has(FILES_BUNDLE) and files <= set(self._uploads.shipment["bundled"])
        # What is uploaded goes when this call ends, so if anything is missing, all of it is.
        return [] if all(map(self._uploads.has, releases)) and (has_bundle or not files) else [*releases, *files]

    def stage(self) -> None:
        """Brings all content into the container, once nothing is missing."""
        self.clear_leftovers()
        wanted = {file.sha256 for file in self.deployment.files}
        self._files.keep_copies(file for file in self._choice.on_disk.values() if file.sha256 in wanted)
        release = self.deployment.release
        if release and self._choice.needs_release:
            self._install(release)
        if self._lacking_files():
            self._files.receive(self._uploads)
            self._container.outcome.changed = True
        if self._shared:
            self._shared.make()
        self._switch.prepare()
        if self.history != self._recorded:
            self.store.save_history(self.history)

    def _install(self, release: Release) -> None:
        build = build_id(self.deployment)
        record = Record(release, self.account.owner, self._operator, int(time.time()), build, building=bool(build))
        self._releases(release).install(record, self._choice.manifest, self._uploads)
        self._installed = record
        self._container.outcome.changed = True

    @property
    def needs_build(self) -> bool:
        """Whether `stage` has unpacked a release that is to be built."""
        return self._installed is not None and self._installed.building

    def build(self, context: Context) -> None:
        """Builds the new release."""
        if self._installed:
            run_build(self._container, self.store, self.deployment, self._installed.release, context)

    def check(self, context: Context) -> None:
        """Proves that the commands can start and that gpu_deploy_check passes, among the staged files."""
        job, proof, outdated = self.deployment.job, self.deployment.proof, self._switch.outdated
        if outdated and (job.command or proof.smoke or proof.check):
            on_disk = self._choice.on_disk
            files = [file for file in self.deployment.files if file in outdated or file == on_disk[file.dest]]
            context = self._files.mirrored(files, context)
        require_startable(self._container, self.store, context, self.deployment)
        if proof.check:
            run_check(self._container, self.store, context, proof.check)

    def record_as_ready(self) -> None:
        """Records what the build and the check wrote in a new release, which is neither an edit nor the job's work."""
        if self._installed and (self._installed.building or self.deployment.proof.check):
            self._releases(self._installed.release).record_as_ready(self._installed, self._choice.manifest)

    def switch(self) -> None:
        """Makes the deployment the current one, and prunes."""
        if self.needs_switch:
            self._installed = None
            self.history = self._switch.carry_out(self.history, self._operator)
        facts = self._container.outcome.facts
        facts["deployment"], facts["pruned"] = deployment_facts(self.history.named("current")), []
        if self._settings.deployment:  # whoever rolls back need not know how many releases the team keeps
            return
        try:
            self._prune()
        except GpuOpsError as error:  # the old run may be stopped by now, and tidying must not hold up the new one
            self._container.outcome.note(f"Pruning was cut short: {error.failure.seen}.")

    def _prune(self) -> None:
        release = self.deployment.release
        removed = prune(self._container, self._releases(release)) if release else []
        self._container.outcome.changed |= bool(removed)
        self._container.outcome.facts["pruned"] = removed
        trimmed = self.history.trimmed(self._settings.deploy.keep, removed, self.store.last_started())
        if trimmed != self.history:
            self.store.save_history(trimmed)
        self._files.drop_copies_except({file.sha256 for one in trimmed.deployments for file in one.files})

    def clear_leftovers(self) -> None:
        """Removes drafts, whether of this call or of one that was cut off."""
        self._files.clear_leftovers(file.dest for file in self.deployment.files)
        if self.deployment.release:
            self._releases(self.deployment.release).clear_leftovers()

    def discard(self) -> None:
        """Removes a release that this call unpacked and never switched to."""
        if self._installed and self._container.shell.usable:
            self._releases(self._installed.release).remove(self._installed.release)
            self._container.outcome.changed = False
            self._container.outcome.facts.pop("built", None)
