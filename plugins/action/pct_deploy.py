"""Describes the sources to the node, and uploads only what it then says it lacks."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._core import values
from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.settings import parse_targets, parse_value, require_source, source_key
from ..module_utils._core.wire import FILES_BUNDLE, SPOOL_PREFIX, Upload
from ..plugin_utils._run.action import NodeAction
from ..plugin_utils._source.snapshot import Snapshot

# Another run that starts on the same container clears uploads that look abandoned, and may take ours.
_ATTEMPTS = 3


class ActionModule(NodeAction):
    module = "pct_deploy"

    def carry_out(self, options: dict[str, Any]) -> dict[str, Any]:
        name = parse_value("snapshot", values.name, options.get("snapshot") or self._task._uuid)
        snapshot = Snapshot(os.path.join(constants.DEFAULT_LOCAL_TMP, f"gpuops-{name}"))
        sending = [target.settings for target in parse_targets(options) if not target.settings.deployment]
        for settings in sending:
            require_source(settings)
        trees = {source_key(settings): snapshot.tree(settings) for settings in sending if settings.deploy.src}
        files = {
            spec.src: snapshot.file(spec.src, settings.deploy.max_mib)
            for settings in sending
            for spec in settings.deploy.files
        }
        entries = {tree["id"]: tree.pop("entries") for tree in trees.values()}
        described = {
            "trees": trees,
            "single_files": {src: {"sha256": each.content, "mode": f"{each.mode:04o}"} for src, each in files.items()},
        }
        result = self.call_node(options, **described)
        sent, changed, trouble = 0, result.get("changed", False), "it was gone when the module looked"
        for _attempt in range(_ATTEMPTS):
            missing = result.get("missing")
            if not missing:
                break
            archives = {each: snapshot.archive(each, entries[each]) for each in missing if each in entries}
            bundled = {
                each.content: each._replace(name=each.content, mode=0o600)
                for each in files.values()
                if each.content in missing
            }
            if bundled:
                archives[FILES_BUNDLE] = snapshot.archive(" ".join(bundled), bundled.values())
            try:
                spool, uploads = self._upload(result["containers"][0]["vmid"], archives)
            except AnsibleConnectionFailure:
                raise
            except AnsibleError as error:
                trouble = str(error.message)[-300:]
                continue
            sent += sum(archive.size for archive in archives.values())
            result = self.call_node(options, **described, spool=spool, uploads=uploads, bundled=list(bundled))
            changed |= result.get("changed", False)
        if result.get("missing"):
            raise GpuOpsError("upload_failed", f"the archive did not reach the node: {trouble}")
        result.update(
            snapshot=name, sent_bytes=sent, changed=changed and (result.get("changed") or not result.get("failed"))
        )
        if self._task.diff:
            result["diff"] = {"prepared": "\n".join(_diff_lines(result))}
        return result

    def _upload(self, vmid: int, archives: Mapping[str, Upload]) -> tuple[str, dict[str, Any]]:
        """The folder belongs to the login user, who may not be root."""
        made = self._low_level_execute_command(f"mktemp -d {SPOOL_PREFIX}.{int(vmid)}.XXXXXXXX", sudoable=False)
        if made["rc"]:
            raise AnsibleError(made["stderr"] or made["stdout"])
        spool = made["stdout"].split()[-1]
        try:
            for name, archive in archives.items():
                self._transfer_file(archive.path, f"{spool}/{name}.tar")
        except AnsibleError:
            with suppress(AnsibleError):
                self._low_level_execute_command(f"rm -rf {shlex.quote(spool)}", sudoable=False)
            raise
        return spool, {
            name: archive._replace(path=f"{spool}/{name}.tar")._asdict() for name, archive in archives.items()
        }


def _diff_lines(result: Mapping[str, Any]) -> list[str]:
    return [
        f"container {container['vmid']}: {each['change']:<7} {each['path']}"
        for container in result.get("containers", ())
        for each in container.get("changes", ())
    ]
