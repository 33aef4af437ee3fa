"""One deployment's way into one container: choose it, bring its content, check it, and tidy up after it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._core.failure import GpuOpsError
from .._core.manifest import Manifest
from .._core.mask import mask_all
from .._core.settings import source_key
from .._core.values import FileSpec
from .._core.wire import FILES_BUNDLE, Upload
from .._jobs.accounts import find_account, find_owner
from .._jobs.checks import require_startable, run_check
from .._jobs.deployment import Deployment, PlacedFile, Release, job_from
from .._jobs.launch import Context
from .._jobs.status import deployment_facts
from .._jobs.store import JobStore
from .._target.container import Container
from .files import Files
from .prune import prune
from .releases import Releases, changes
from .switch import Switch
from .upload import Missing


class Staging:
    """`sent` holds what the controller says about its sources, and the archives it has uploaded."""

    def __init__(self, container: Container, sent: Mapping[str, Any], operator: str) -> None:
        self._container = container
        self._settings = settings = container.settings
        self._sent = sent
        self._operator = operator
        self.store = JobStore(container, settings.job.name)
        self._files = Files(container, self.store)
        self.history = self._recorded = self.store.history()
        self._manifest: Manifest = {}
        self._needs_release = self._installed = False
        self.deployment = self._from_history(settings.deployment) if settings.deployment else self._from_sources()
        self._switch = Switch(container, self.store, self.deployment, self._on_disk)
        if settings.deployment and self.deployment is self.history.current and not self.history.switching:
            self._switch.spare_edits()

    def _releases(self, release: Release) -> Releases:
        return Releases(self._container, release.dest)

    def _from_sources(self) -> Deployment:
        settings = self._settings
        job, proof = job_from(settings, self.history.current)
        self.account = find_account(self._container.shell, job.user)
        self._on_disk = self._files.on_disk(spec.dest for spec in settings.deploy.files)
        release = None
        if settings.deploy.src and settings.deploy.dest:
            tree = self._sent["trees"][source_key(settings)]
            self._manifest = tree["manifest"]
            releases = Releases(self._container, settings.deploy.dest)
            found = releases.find(tree["id"], self._manifest, self.account)
            self._needs_release = found is None
            name = found.name if found else releases.free_name(tree["id"])
            release = Release(settings.deploy.dest, name, tree["id"], tree["revision"], tree["dirty"])
            self.history = self.history.with_commit(release)
        wanted = Deployment(release, [self._placed(spec) for spec in settings.deploy.files], job, proof)
        current = self.history.current
        return current if current and wanted.same_as(current) else wanted

    def _placed(self, spec: FileSpec) -> PlacedFile:
        """A file that is there keeps its mode and owner unless told otherwise."""
        source, there = self._sent["single_files"][spec.src], self._on_disk.get(spec.dest)
        owner = there.owner if there else self.account.owner
        if spec.owner:
            owner = find_owner(self._container.shell, spec.owner)
        return PlacedFile(spec.dest, source["sha256"], spec.mode or (there.mode if there else source["mode"]), owner)

    def _from_history(self, name: str) -> Deployment:
        history = self.history
        chosen = history.rollback_target(self.store.last_started()) if name == "previous" else history.named(name)
        self.account = find_account(self._container.shell, chosen.job.user)
        self._on_disk = self._files.on_disk(each.dest for each in chosen.files)
        release = chosen.release
        if release:
            releases = self._releases(release)
            if release.name not in releases.records():
                raise GpuOpsError("no_deployment", f"{release.path} of deployment {chosen.number} is gone")
            self._manifest = releases.manifest(release.name)
            drift = releases.drift(release, self._manifest)
            if not drift.intact:
                self._container.outcome.note(f"Release {release.name} {drift}, and runs as it is.")
        return chosen

    @property
    def needs_content(self) -> bool:
        return self._needs_release or bool(self._switch.outdated)

    @property
    def needs_switch(self) -> bool:
        release = self.deployment.release
        relinks = release is not None and self._releases(release).current() != release.name
        return relinks or self.needs_content or self.history.switching or self.deployment is not self.history.current

    def describe(self) -> None:
        release, listed = self.deployment.release, []
        if release:
            releases = self._releases(release)
            linked = releases.current()
            if linked != release.name:
                listed = changes(
                    releases.manifest(linked) if linked and linked in releases.records() else {}, self._manifest
                )
        listed += [
            {"path": each.dest, "change": "changed" if each.dest in self._on_disk else "added"}
            for each in self._switch.outdated
        ]
        self._container.outcome.facts.update(
            {
                "deployment": deployment_facts(self.deployment),
                "changes": mask_all(listed),
                "needs_switch": self.needs_switch,
            }
        )

    def _upload(self, name: str) -> Upload | None:
        found = self._sent.get("uploads", {}).get(name)
        return Upload(**found) if found and os.path.exists(found["path"]) else None

    def stage(self) -> None:
        release = self.deployment.release
        self.clear_leftovers()
        self._files.keep_copies(
            each for each in self._on_disk.values() if each.sha256 in {one.sha256 for one in self.deployment.files}
        )
        lacking = set() if self._settings.deployment else self._files.lacking(self._switch.outdated)
        archive = self._upload(release.id) if release and self._needs_release else None
        bundle = self._upload(FILES_BUNDLE) if lacking <= set(self._sent.get("bundled", ())) else None
        missing = [
            *([release.id] if release and self._needs_release and not archive else []),
            *([] if bundle else lacking),
        ]
        if missing:
            raise Missing(missing)
        if release and archive:
            self._releases(release).install(release, self._manifest, archive, self.account, self._operator)
            self._installed = self._container.outcome.changed = True
        if bundle and lacking:
            self._files.receive(bundle)
            self._container.outcome.changed = True
        if release:
            self._releases(release).make_shared(list(self._settings.deploy.shared), self.account)
        self._switch.prepare()
        if self.history != self._recorded:
            self.store.save_history(self.history)

    def check(self, context: Context) -> None:
        job, proof, outdated = self.deployment.job, self.deployment.proof, self._switch.outdated
        if outdated and (job.command or proof.smoke or proof.check):
            files = [each for each in self.deployment.files if each in outdated or each == self._on_disk[each.dest]]
            context = self._files.mirrored(files, context)
        require_startable(self._container, self.store, context, self.deployment)
        if proof.check:
            run_check(self._container, self.store, context, proof.check)

    def switch(self) -> None:
        if self.needs_switch:
            self._installed = False
            self.history = self._switch.carry_out(self.history, self._operator)
        self._container.outcome.facts.update(
            {"deployment": deployment_facts(self.history.named("current")), "pruned": []}
        )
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
        self._files.drop_copies_except({each.sha256 for one in trimmed.deployments for each in one.files})

    def clear_leftovers(self) -> None:
        self._files.clear_leftovers(each.dest for each in self.deployment.files)
        if self.deployment.release:
            self._releases(self.deployment.release).clear_leftovers()

    def discard(self) -> None:
        """After a failure: a release that was never switched to is of no use."""
        if self._installed and self.deployment.release and self._container.shell.usable:
            self._releases(self.deployment.release).remove(self.deployment.release)
            self._container.outcome.changed = False
