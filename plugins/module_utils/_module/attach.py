"""pct_attach: gives containers cards and the node's driver, and proves CUDA. Or detaches them."""

from __future__ import annotations

from collections.abc import Iterable

from .._attaching import node_files
from .._attaching.attachment import Attachment
from .._attaching.choice import note_shared_cards
from .._core.failure import GpuOpsError
from .._doctor.boot import unmade_at_boot
from .._jobs.again import recording_starts
from .._target.container import Container
from .._target.ctconfig import Entry
from .._target.locks import Claim, gpu_claims, lock_all
from .._target.node import Node
from .._target.pve import all_configs, config_path


@recording_starts
def attach(node: Node) -> None:
    """Attaches or detaches all containers of the call, or none if one of them cannot be changed."""
    if len({container.vmid for container in node.containers}) < len(node.containers):
        raise GpuOpsError("bad_input", "attaching changes a whole container, not several jobs", "Unset gpu_job_name.")
    node.view.learn_uuids()
    given = {container: container.settings for container in node.containers}
    for container in node.containers:
        _cover_whole_container(container)
    attachments: dict[int, Attachment] = {}

    def prepare(container: Container) -> None:
        attachments[container.vmid] = Attachment(node, container)
        attachments[container.vmid].prepare(given[container])

    with lock_all([] if node.check_mode else node.containers, _claims):
        node.each(prepare, node.healthy())
        node.facts["diff"] = [_diff(config_path(vmid), each.before, each.after) for vmid, each in attachments.items()]
        if node.failed:
            return
        note_shared_cards({container: attachments[container.vmid].minors for container in node.containers})
        try:
            _set_up_node(node, attachments)
            step = Attachment.predict if node.check_mode else Attachment.carry_out
            node.each(lambda container: step(attachments[container.vmid]))
            if not node.failed and not any(each.present for each in attachments.values()):
                _clear_node(node)
        except OSError as error:
            raise GpuOpsError("write_failed", f"on the node: {error}", "Check that path and its disk.") from None


def _cover_whole_container(container: Container) -> None:
    """Widens the settings to the whole container, as a restart does. `force` is on: the GPUs may not work yet."""
    settings = container.settings
    scope = settings.reset.scope if settings.reset.scope in ("python", "container") else "gpu"
    reset, verify = settings.reset._replace(scope=scope, force=True), settings.verify._replace(gpu_count=None, settle=0)
    container.settings = settings._replace(devices=(), reset=reset, verify=verify)


def _claims(container: Container) -> list[Claim]:
    return [Claim("attach", "the node's driver folder"), *gpu_claims(container)]


def _set_up_node(node: Node, attachments: dict[int, Attachment]) -> None:
    users = [container for container in node.containers if attachments[container.vmid].devices]
    needed = sorted({path for each in attachments.values() for path in each.devices})
    version = node.view.version or ""
    if users and (paths := node_files.outdated(version, needed)):
        _record_change(node, users, [], paths)
        if not node.check_mode:
            node_files.install(version, needed)


def _clear_node(node: Node) -> None:
    if paths := node_files.unused([container.vmid for container in node.containers]):
        _record_change(node, node.containers, paths, [])
        if not node.check_mode:
            node_files.uninstall()
            _note_lost_boot_devices(node)


def _note_lost_boot_devices(node: Node) -> None:
    """Names the containers with GPU lines of their own, whose device files the removed unit has made at each boot."""
    if vmids := [str(config.vmid) for config in all_configs() if unmade_at_boot(config)]:
        node.containers[0].outcome.note(
            f"Now nothing makes the NVIDIA device files when the node boots, so container {', '.join(vmids)} "
            "may then not start, or have no GPU. Attach one container, or make the files with a unit of your own."
        )


def _record_change(node: Node, containers: Iterable[Container], removed: list[str], written: list[str]) -> None:
    node.facts["diff"].append(
        _diff("files on the node", [("remove", path) for path in removed], [("write", path) for path in written])
    )
    for container in containers:
        container.outcome.changed = True


def _diff(header: str, before: Iterable[Entry], after: Iterable[Entry]) -> dict[str, str]:
    old, new = ("".join(f"{key}: {value}\n" for key, value in sorted(lines)) for lines in (before, after))
    return {"before_header": header, "after_header": header, "before": old, "after": new}
