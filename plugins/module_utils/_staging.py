"""One deployment's way into one container: choose it, stage it, check it, switch to it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from ._accounts import find_account, find_owner
from ._checks import require_programs, run_check
from ._container import Container
from ._deployment import Deployment, History, PlacedFile, Release, job_from
from ._failure import GpuOpsError
from ._files import Files
from ._job_status import deployment_facts
from ._launch import Context, with_extra_args
from ._mask import mask_all
from ._prune import prune
from ._releases import Manifest, Releases, changes
from ._settings import source_key
from ._store import JobStore
from ._upload import Missing
from ._values import FileSpec
from ._wire import FILES_BUNDLE, Upload


class Staging:
    """`sent` holds what the controller says about its sources, and the archives it has uploaded."""

    def __init__(self, container: Container, sent: Mapping[str, Any], operator: str) -> None:
        self._container = container
        self._settings = settings = container.settings
        self._sent = sent
        self._operator = operator
        self.store = JobStore(container, settings.job_name)
        self._files = Files(container, self.store)
        self.history = self.store.history()
        self._manifest: Manifest = {}
        self._needs_release = self._installed = False
        if settings.deployment:
            self.deployment = self.history.named(settings.deployment)
            self.account = find_account(container.shell, self.deployment.job.user)
            self._on_disk = self._files.on_disk(each.dest for each in self.deployment.files)
            self._require_recorded_release()
        else:
            self.deployment = self._from_sources()
        self._outdated = self._outdated_files()

    def _releases(self, release: Release) -> Releases:
        return Releases(self._container, release.dest)

    def _from_sources(self) -> Deployment:
        settings, current = self._settings, self.history.current
        job, proof = job_from(settings, current)
        self.account = find_account(self._container.shell, job.user)
        self._on_disk = self._files.on_disk(spec.dest for spec in settings.files)
        release = None
        if settings.src and settings.dest:
            tree = self._sent["trees"][source_key(settings)]
            self._manifest = tree["manifest"]
            releases = Releases(self._container, settings.dest)
            release = releases.find(tree["id"], self._manifest, self.account)
            if release is None:
                self._needs_release = True
                release = Release(
                    settings.dest, releases.free_name(tree["id"]), tree["id"], tree["revision"], tree["dirty"]
                )
        wanted = Deployment(release, [self._placed(spec) for spec in settings.files], job, proof)
        return current if current and wanted.same_as(current) else wanted

    def _placed(self, spec: FileSpec) -> PlacedFile:
        """A file that is there keeps its mode and owner unless told otherwise."""
        source, there = self._sent["files"][spec.src], self._on_disk.get(spec.dest)
        owner = (
            find_owner(self._container.shell, spec.owner)
            if spec.owner
            else there.owner
            if there
            else self.account.owner
        )
        return PlacedFile(spec.dest, source["sha256"], spec.mode or (there.mode if there else source["mode"]), owner)

    def _require_recorded_release(self) -> None:
        release = self.deployment.release
        if release is None:
            return
        releases = self._releases(release)
        if release.name not in releases.records():
            raise GpuOpsError("no_deployment", f"{release.path} of deployment {self.deployment.number} is gone")
        self._manifest = releases.manifest(release.name)
        drift = releases.drift(release, self._manifest)
        if not drift.intact:
            self._container.note(f"Release {release.name} {drift}, and runs as it is.")

    def _outdated_files(self) -> list[PlacedFile]:
        differing = [each for each in self.deployment.files if self._on_disk.get(each.dest) != each]
        restarting = (
            self._settings.deployment and self.deployment is self.history.current and not self.history.switching
        )
        edited = [each for each in differing if restarting and each.dest in self._on_disk]
        for each in edited:
            self._container.note(f"{each.dest} was edited in the container, and runs as it is.")
        return [each for each in differing if each not in edited]

    @property
    def needs_switch(self) -> bool:
        release = self.deployment.release
        relinks = release is not None and self._releases(release).current() != release.name
        return relinks or bool(self._outdated) or self.history.switching or self.deployment is not self.history.current

    @property
    def needs_content(self) -> bool:
        return self._needs_release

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
            for each in self._outdated
        ]
        self._container.facts.update(
            deployment=deployment_facts(self.deployment), changes=mask_all(listed), needs_switch=self.needs_switch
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
        lacking = self._files.lacking(self._outdated)
        if lacking and self._settings.deployment:
            raise GpuOpsError("no_deployment", f"the kept files of deployment {self.deployment.number} are gone")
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
            self._installed = self._container.changed = True
        if bundle and lacking:
            self._files.receive(bundle)
            self._container.changed = True
        if release:
            self._releases(release).make_shared(list(self._settings.shared), self.account)
        self._files.keep_copies(self._on_disk[each.dest] for each in self._outdated if each.dest in self._on_disk)
        self._files.prepare(self._outdated)

    def check(self, context: Context) -> None:
        job, proof = self.deployment.job, self.deployment.proof
        command = with_extra_args(job.command, self._settings.extra_args) if job.command else None
        commands = [each for each in (command, proof.smoke) if each]
        if self._outdated and (commands or proof.check):
            mirror = self._files.mirror
            self._files.make_mirror(self._outdated, context.workdir, self.account)
            redirects = {**context.redirects, **{each.dest: mirror + each.dest for each in self._outdated}}
            among_files = any(each.dest.startswith(context.workdir.rstrip("/") + "/") for each in self._outdated)
            context = context._replace(
                redirects=redirects, workdir=mirror + context.workdir if among_files else context.workdir
            )
        if commands:
            require_programs(self._container, self.store, context, commands)
        if proof.check:
            run_check(self._container, self.store, context, proof.check)

    def switch(self) -> None:
        """The record is written first and says so, which lets the next run finish a switch that was cut off."""
        history, release = self.history, self.deployment.release
        if self.needs_switch:
            history = self._with_files_as_found().switched_to(self.deployment, self._operator, int(time.time()))
            self.store.save_history(history._replace(switching=True))
            self._container.changed = True
            self._installed = False
            self._files.place(self._outdated)
            if release:
                self._releases(release).switch(release)
            history = history._replace(switching=False)
            self.store.save_history(history)
        removed = prune(self._container, self._releases(release)) if release else []
        trimmed = history.trimmed(self._settings.keep, removed)
        if trimmed != history:
            self.store.save_history(trimmed)
        self._files.drop_copies_except({each.sha256 for one in trimmed.deployments for each in one.files})
        self._container.changed |= bool(removed)
        self._container.facts.update(deployment=deployment_facts(history.named("current")), pruned=removed)

    def _with_files_as_found(self) -> History:
        """Files that no deployment accounts for become one, so that rollback can bring them back."""
        current = self.history.current
        vouching = self.history.deployments if self.history.switching else [current] if current else []
        known = {each for one in vouching for each in one.files}
        found = [there for each in self._outdated if (there := self._on_disk.get(each.dest)) and there not in known]
        if not found:
            return self.history
        base = current or self.deployment._replace(
            release=None, files=[each for each in self.deployment.files if each not in self._outdated]
        )
        files = {each.dest: each for each in (*base.files, *found)}
        order = [each.dest for each in (current or self.deployment).files]
        ordered = sorted(files.values(), key=lambda each: order.index(each.dest) if each.dest in order else len(order))
        return self.history.switched_to(
            base._replace(files=ordered, number=0), "(found in the container)", int(time.time())
        )

    def clear_leftovers(self) -> None:
        self._files.clear_leftovers(each.dest for each in self.deployment.files)
        if self.deployment.release:
            self._releases(self.deployment.release).clear_leftovers()

    def discard(self) -> None:
        """After a failure: a release that was never switched to is of no use."""
        if self._installed and self.deployment.release and self._container.shell.usable:
            self._releases(self.deployment.release).remove(self.deployment.release)
            self._container.changed = False
