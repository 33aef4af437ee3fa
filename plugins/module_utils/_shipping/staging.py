"""One deployment's way into one container: bring its content, build it, check it, switch to it, and tidy up."""

from __future__ import annotations

import hashlib
import posixpath
import time

from .._core.manifest import Manifest, SourceTree, shared_paths
from .._core.request import Staged
from .._core.settings import source_key
from .._core.text import some_of
from .._core.wire import FILES_BUNDLE
from .._jobs.checks import require_startable, run_check
from .._jobs.deployment import Release
from .._jobs.history import History
from .._jobs.launch import Context
from .._jobs.status import deployment_facts
from .._jobs.store import JobStore
from .._target.container import Container
from .._target.locks import job_claims, lock
from .build import build_id, run_build
from .candidate import Candidate, FromSources, from_history
from .drift import Contents, changes
from .links import require_link_targets
from .privacy import close_dest, keep_env_files, take_out_home
from .prune import prune
from .releases import ReleaseRecord, Releases
from .shared import SharedPaths
from .single_files import Files
from .switch import Switch
from .trials import compile_changed_files, shielded
from .upload import Uploads


class Staging:
    """Chooses the deployment and describes it. Nothing changes before `stage`. The caller holds the staging lock."""

    def __init__(self, container: Container, uploads: Uploads) -> None:
        self._container = container
        self._settings = settings = container.settings
        self._uploads = uploads
        self.store = JobStore(container, settings.job.name)
        self._files = Files(container, self.store)
        self._tree: SourceTree | None = uploads.shipment["trees"].get(source_key(settings))
        self._candidate = self._choose(self.store.history())
        self.deployment, self.history, self.account = self._candidate[:3]
        restarts = settings.deployment and self.deployment is self.history.current and not self.history.switching
        self._keeps_edits = bool(restarts) or self.runs_already
        self._switch = Switch(container, self.store, self.deployment, self._keeps_edits)
        self.needs_switch = self._candidate.needs_release or self._switch.is_needed(self.history)
        self._installed: ReleaseRecord | None = None  # a release that this call has unpacked, until it is switched to
        self._shared: SharedPaths | None = None
        self._describe()

    def _choose(self, history: History) -> Candidate:
        name, dest = self._settings.deployment, self._settings.deploy.dest
        if name:
            self._tree = None
            return from_history(self._container, self.store, history, name)
        sources = FromSources(self._container, self.store, history, self._uploads.shipment["single_files"])
        return sources.with_release(dest, self._tree) if dest and self._tree else sources.without_release()

    def _releases(self, release: Release) -> Releases:
        return Releases(self._container, release.dest)

    @property
    def runs_already(self) -> bool:
        """Whether the job that is alive is this deployment."""
        return self._candidate.runs_already

    def _describe(self) -> None:
        release = self.deployment.release
        listed = changes(self._compare_with_current(release), self._candidate.manifest) if release else []
        for file in self._switch.outdated:
            listed.append({"path": file.dest, "change": "changed" if file.dest in self._candidate.on_disk else "added"})
        facts = self._container.outcome.facts
        facts["deployment"] = deployment_facts(self.deployment)
        facts["changes"] = listed
        facts["needs_switch"] = self.needs_switch
        facts["staged"] = self._as_staged()

    def _as_staged(self) -> Staged:
        release, files = self.deployment.release, self.deployment.files
        content = [release.id if release else "", *sorted(file.sha256 for file in files)]
        return Staged(
            number=self.deployment.number,
            release=release._asdict() if release else None,
            files=[file._asdict() for file in files],
            code=hashlib.sha256(" ".join(content).encode()).hexdigest(),
            lineups=self.deployment.lineups,
            keeps_edits_of=self.history.current_number if self._keeps_edits else None,
        )

    def _compare_with_current(self, release: Release) -> Manifest:
        """Says what the job will find different in this release, and returns the manifest of the current one."""
        container, releases, manifest = self._container, self._releases(release), self._candidate.manifest
        linked = releases.current()
        former = releases.records().get(linked) if linked else None
        former_contents = releases.contents(former.release.name) if former else Contents({}, {})
        former_manifest = former_contents.manifest
        paths, former_paths = shared_paths(manifest), shared_paths(former_manifest)
        self._shared = SharedPaths(container, release.dest, self.account, paths, former_paths)
        notes = []
        if self._tree and self._tree["sparse"]:
            notes.append(f"The checkout is sparse, so this is not shipped: {some_of(self._tree['sparse'])}.")
        if self._tree and not self.runs_already:
            require_link_targets(container, release, self._tree, former_manifest)
            self._note_env_files(release, self._tree["ignored_env_files"])
            known = {*former_contents.home, *(posixpath.normpath(spec.src) for spec in self._settings.deploy.files)}
            if held_back := [path for path in self._tree["held_back"] if path not in known]:
                listed = some_of(held_back, 10)
                notes.append(f"Ansible's own files are not shipped: {listed}. gpu_deploy_files can send one of them.")
        notes += self._shared.warnings(
            self.history.current.release if self.history.current else None,
            in_source=self._tree["shared_content"] if self._tree else (),
            new_user=former is not None and former.owner != self.account.owner,
        )
        for note in notes:
            container.outcome.note(note)
        return former_manifest

    def _note_env_files(self, release: Release, names: list[str]) -> None:
        """Says how to send each .env that git ignores. As a shared path it stays out of the release and its id."""
        sent = {posixpath.normpath(spec.src) for spec in self._settings.deploy.files}
        for name in names:
            source = posixpath.normpath(posixpath.join(self._settings.deploy.src or "", name))
            entry = f'{{src: {source}, dest: {release.dest}/shared/{name}, mode: "0600"}}'
            if source not in sent:
                self._container.outcome.note(
                    f"Git ignores {name}, so it is not shipped. If the job needs it, add {name} to gpu_deploy_shared "
                    f"and {entry} to gpu_deploy_files. If not, add it to gpu_deploy_exclude."
                )

    def _lacking_files(self) -> set[str]:
        """The hashes of the single files that the container has neither stored nor at another destination."""
        if self._settings.deployment:
            return set()
        return self._files.lacking(self._switch.outdated) - {file.sha256 for file in self._candidate.on_disk.values()}

    def missing(self) -> list[str]:
        """The release id and the file hashes that the controller has yet to send."""
        release, files = self.deployment.release, self._lacking_files()
        releases = [release.id] if release and self._candidate.needs_release else []
        has_bundle = self._uploads.has(FILES_BUNDLE) and files <= set(self._uploads.shipment["bundled"])
        # Uploads are removed when this call ends, so if one part is missing, all must be sent again.
        return [] if all(map(self._uploads.has, releases)) and (has_bundle or not files) else [*releases, *files]

    def stage(self) -> None:
        """Brings all content into the container, once nothing is missing."""
        self._clear_staging()
        release, wanted = self.deployment.release, {file.sha256 for file in self.deployment.files}
        if release:
            close_dest(self._container, self._releases(release), self.history, self.account.owner)
        if release and self._tree:
            take_out_home(self._container, self._releases(release), self._tree["home"])
        if release and self._candidate.needs_release:
            self._install(release)
        self._files.keep_copies(file for file in self._candidate.on_disk.values() if file.sha256 in wanted)
        if self._lacking_files():
            self._files.receive(self._uploads)
            self._container.outcome.changed = True
        if self._shared:
            self._shared.make()
        keep_env_files(self._container, self.store, self.deployment, self._candidate.manifest)
        with lock(self._container, job_claims(self._container)):
            self._switch.prepare()
            recorded = self.store.history()
            if release and self._tree and recorded.with_commit(release) != recorded:
                self.store.save_history(recorded.with_commit(release))

    @property
    def _shipped(self) -> Contents:
        return Contents(self._candidate.manifest, {}, self._tree["home"] if self._tree else ())

    def _install(self, release: Release) -> None:
        build = build_id(self.deployment)
        record = ReleaseRecord(
            release, self.account.owner, self._container.operator, int(time.time()), build, building=bool(build)
        )
        self._releases(release).install(record, self._shipped, self._uploads)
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
            on_disk = self._candidate.on_disk
            files = [file for file in self.deployment.files if file in outdated or file == on_disk[file.dest]]
            context = self._files.mirrored(files, context)
        require_startable(self._container, self.store, context, self.deployment)
        if proof.check:
            run_check(self._container, self.store, shielded(self._container, context, self.deployment), proof.check)
        else:
            compile_changed_files(self._container, self.store, context, self.deployment)

    def record_as_ready(self) -> None:
        """Records what the build and the check wrote in a new release, which is neither an edit nor the job's work."""
        if self._installed and (self._installed.building or self.deployment.proof.check):
            self._releases(self._installed.release).record_as_ready(self._installed, self._shipped)

    def switch(self, lineup: str | None) -> None:
        """Makes the deployment the current one, and prunes."""
        with lock(self._container, job_claims(self._container)):
            self._installed = None
            # The build has held no lock on the job, so its files and its history are read again.
            self.deployment = Switch(self._container, self.store, self.deployment, self._keeps_edits).carry_out(lineup)
            self._container.outcome.facts.update({"deployment": deployment_facts(self.deployment), "pruned": []})
            if not self._settings.deployment:  # whoever rolls back need not know how many releases the team keeps
                prune(self._container, self.store)

    def _clear_staging(self) -> None:
        self._files.clear_mirror()
        if self.deployment.release:
            self._releases(self.deployment.release).clear_leftovers()

    def clear_leftovers(self) -> None:
        """Removes drafts, whether of this call or of one that was cut off."""
        self._clear_staging()
        with lock(self._container, job_claims(self._container)):
            self._files.clear_drafts(file.dest for file in self.deployment.files)

    def discard(self) -> None:
        """Removes a release that this call unpacked and never switched to."""
        if self._installed and self._container.shell.usable:
            self._releases(self._installed.release).remove(self._installed.release)
            self._container.outcome.changed = False
            self._container.outcome.facts.pop("built", None)
