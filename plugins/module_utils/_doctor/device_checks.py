"""Compares a container's config with the node, and with the devices that the container really has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from .._gpu.devices import UVM, DeviceFault, major_of, needed_devices
from .._gpu.node_boot import modprobe_options
from .._target.cards import describe_cards
from .._target.container import Container
from .._target.ctconfig import MOUNT_KEY, Device, devices, nvidia_hook
from .._target.driver_mount import DRIVER_MOUNT
from .._target.gpu_sources import device_hooks, mounts_driver_file, own_hooks
from .._target.passthrough import passed_gpus
from .._target.startable import hook_refusal, missing_sources, passed_twice
from .editor import ConfigEditor
from .node_side import NodeSide
from .problem import Problem, command, for_attach

_ALLOW_KEY = "lxc.cgroup2.devices.allow"
_OTHERS_READ_AND_WRITE = 0o006


class Passthrough:
    """What is wrong with one container's devices, now or from its next start on."""

    def __init__(
        self, container: Container, node_side: NodeSide, editor: ConfigEditor, seen_minors: Iterable[int]
    ) -> None:
        self._config = config = container.config
        self._timeout = container.settings.probe_timeout
        self._node_side = node_side
        self._editor = editor
        self._now = {device.path: device for device in devices(config.entries)}
        self._next = {device.path: device for device in devices(config.next_entries)}
        self._hook = nvidia_hook(config.next_entries)
        passed = passed_gpus([*config.entries, *config.next_entries], node_side.slots)
        self._absent = passed.absent
        self._minors = sorted({*passed.minors, *seen_minors}.intersection(node_side.minors or passed.minors))
        self._names_cards = bool(container.settings.attach.cards or (passed.minors and passed.minors == self._minors))
        self.needed = needed_devices(self._minors) if self._minors or self._hook else []

    def cards_to_attach(self, offered: int | None) -> list[str]:
        """Chooses gpu_attach_cards: the container's cards that still exist, or else the card that is offered to it.

        The list is empty if gpu_attach_cards or the config already names the right cards.
        """
        indexes = {card: str(index) for index, card in enumerate(self._node_side.slots.values()) if card}
        if self._names_cards:
            return []
        minors: Sequence[int | None] = self._minors or (offered,)
        return [index for card, index in indexes.items() if card.minor in minors]

    def problems(self, user: str, faults: Sequence[DeviceFault] | None) -> Iterator[Problem]:
        """Lists the problems. `faults` are the devices that the user cannot open, or None if that is not known."""
        if self._editor.pending_raw_lines:
            yield Problem(
                "raw_lines_pending",
                "lxc.* lines stand below [pve:pending], where they replace all other lxc.* lines at the next start",
                "Move them up.",
                self._editor.move_pending_raw_lines(),
                blocks_jobs=False,
            )
        yield from self._start_blockers(asked=faults is not None)
        for _key, value in filter(mounts_driver_file, self._config.next_entries):
            yield self._library_mount(value.split()[0])
        if not self.needed and not device_hooks(self._config.next_entries):
            seen = f"the config passes no GPU through, and the node has {describe_cards(self._node_side.slots)}"
            yield for_attach("no_gpu_passed", seen)
        for path in self.needed:
            fault = next((fault for fault in faults or () if fault.path == path), None)
            found = list(self._of_device(path, user, fault, broken=faults is None or fault is not None))
            yield from found
            if fault and not any(problem.blocks_jobs for problem in found):
                seen = f"in the container, {fault}"
                yield Problem("device_lost", seen, "Restarting the container fixes that.", needs_restart=True)

    def _library_mount(self, source: str) -> Problem:
        seen = f"the config mounts {source} by itself, which will not follow an upgrade of the node's driver"
        if DRIVER_MOUNT not in self._config.next_entries:
            return for_attach("library_mounted", seen, blocks_jobs=False)
        remove = self._editor.remove_lines(MOUNT_KEY, f"{source} ")
        return Problem("library_mounted", seen, "Remove the line: the driver's folder has that file.", remove, False)

    def _start_blockers(self, asked: bool) -> Iterator[Problem]:
        """Finds the lines that name something the node lacks, and others that Proxmox or LXC refuses."""
        entries = self._config.next_entries
        for device in self._next.values():
            seen = f"the config passes {device.path} through, which the node does not have"
            if device.minor in self._absent:
                yield Problem("line_without_card", seen, "The line is optional and does nothing.", blocks_jobs=False)
            elif device.minor is not None and self._node_side.minors and device.minor not in self._node_side.minors:
                advice = "If the card should be there, fix that on the node. Otherwise attach.yml removes the line."
                has_failed = None in self._node_side.slots.values()  # a card that the driver lost is probably this one
                blocks_jobs = device.path in self._now or not asked
                yield Problem("card_missing", seen, advice, blocks_jobs=blocks_jobs, needs_attach=not has_failed)
        for seen in missing_sources(entries, list(filter(modprobe_options, self._next)), self._timeout):
            advice = "The container cannot start again until you fix that, or remove its line."
            yield Problem("source_missing", seen, advice, blocks_jobs=not asked)
        for seen in passed_twice(entries):
            advice = "The container cannot start again until you remove one of the lines."
            yield Problem("passed_twice", seen, advice, blocks_jobs=not asked)
        if self._hook and (refusal := hook_refusal(entries)):
            yield for_attach("hook_refuses", f"{refusal}, so the container cannot start", not asked)

    def _of_device(self, path: str, user: str, fault: DeviceFault | None, broken: bool) -> Iterator[Problem]:
        device = self._next.get(path)
        if device:
            yield from self._mode(device, user, fault, broken)
            if device.raw and not self._config.unprivileged:  # no rule narrows what an unprivileged container may open
                yield from self._major(path, broken)
        elif self._hook and (path != UVM or self._hook.gives_cuda):
            return
        elif path in self._now:
            seen = f"a pending change takes {path} away at the next start"
            revert = command("pct", "set", self._config.vmid, "--revert", self._now[path].key)
            yield Problem("removal_pending", seen, "Revert that change.", [revert], blocks_jobs=False)
        elif self._hook:
            seen = f"LXC's NVIDIA hook is set to {','.join(self._hook.capabilities)}, which leaves out CUDA and {UVM}"
            yield for_attach("hook_without_cuda", seen, broken)
        elif not self._comes_by_hook(fault, broken):
            yield for_attach("device_not_passed", f"the config does not pass {path} through", broken)

    def _comes_by_hook(self, fault: DeviceFault | None, broken: bool) -> bool:
        """Whether a hook of the user's makes a device that has no line. In a stopped container, its text decides."""
        return not fault and bool((device_hooks if broken else own_hooks)(self._config.next_entries))

    def _mode(self, device: Device, user: str, fault: DeviceFault | None, broken: bool) -> Iterator[Problem]:
        if device.raw and not os.path.exists(device.source):
            return
        if device.raw:
            status = os.stat(device.source)
            mode, has_other_owner = status.st_mode & 0o777, bool(status.st_uid or status.st_gid)
        else:
            written = device.options.get("mode", "0660")
            mode = int(written, 8) if re.fullmatch("[0-7]+", written) else 0
            has_other_owner = any(device.options.get(owner, "0") != "0" for owner in ("uid", "gid"))
        read_only = device.options.get("deny-write", "0") != "0"
        if mode & _OTHERS_READ_AND_WRITE == _OTHERS_READ_AND_WRITE and not read_only:
            return
        # Only opening the device can tell whether the user is in the device's group.
        tried = device == self._now.get(device.path) and (fault.kind == "closed" if fault else not broken)
        is_owner = user == "root" and not (device.raw and self._config.unprivileged)
        is_shut_out = bool(fault) if tried else read_only or not (is_owner or has_other_owner)
        if is_shut_out:
            seen = f"{device.path} has {'deny-write' if read_only else f'mode {mode:04o}'}, which shuts {user} out"
            yield for_attach("device_mode", seen, broken)

    def _major(self, path: str, broken: bool) -> Iterator[Problem]:
        major = major_of(path)
        rules = [value for key, value in self._config.next_entries if key == _ALLOW_KEY]
        if major is not None and not any(re.match(rf"a\b|c +(\*|{major}):", rule) for rule in rules):
            seen = f"{path} has the major number {major}, and the config allows only: {', '.join(rules) or 'nothing'}"
            yield for_attach("major_not_allowed", seen, broken)
