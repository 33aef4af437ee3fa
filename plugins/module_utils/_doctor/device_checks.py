"""Holds a container's config against the node, and against the devices that the container really has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from .._gpu.devices import UVM, DeviceFault, needed_devices
from .._target.ctconfig import HOOK_ENVIRONMENT_KEYS, ContainerConfig, Device, devices, nvidia_hook
from .._target.passthrough import passed_gpus
from .editor import ConfigEditor
from .host import Host
from .problem import Problem

_ALLOW_KEY = "lxc.cgroup2.devices.allow"
_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES="
_OTHERS_READ_AND_WRITE = 0o006


class Passthrough:
    """What is wrong with one container's devices, now or from its next start on."""

    def __init__(self, config: ContainerConfig, host: Host, editor: ConfigEditor, seen_minors: Iterable[int]) -> None:
        self._host = host
        self._editor = editor
        self._unprivileged = config.unprivileged
        self._now = {device.path: device for device in devices(config.entries)}
        self._next = {device.path: device for device in devices(editor.next_entries)}
        self._hook = nvidia_hook(editor.next_entries)
        passed = passed_gpus([*config.entries, *editor.next_entries], host.slots)
        self._absent = passed.absent
        minors = sorted(minor for minor in {*passed.minors, *seen_minors} if minor in host.minors or not host.minors)
        self._has_gpu = bool(minors or self._hook)
        self.needed = needed_devices(minors if self._has_gpu else host.minors[:1])

    def problems(self, user: str, faults: Sequence[DeviceFault] | None) -> Iterator[Problem]:
        """`faults` are those of the needed devices for that user, or None if the container could not be asked."""
        if self._editor.pending_raw_lines:
            yield Problem(
                "raw_lines_pending",
                "lxc.* lines stand below [pve:pending], where they replace all other lxc.* lines at the next start",
                "Move them up.",
                self._editor.move_pending_raw_lines(),
                blocks_jobs=False,
            )
        yield from self._without_a_source(asked=faults is not None)
        if not self._has_gpu:
            cards = ", ".join(needed_devices(self._host.minors)[2:]) or "none"
            seen = f"the config passes no GPU through, and the node has {cards}"
            yield Problem("no_gpu_passed", seen, "The commands below pass the first. Change them for another.")
        for path in self.needed:
            fault = next((fault for fault in faults or () if fault.path == path), None)
            found = list(self._of_device(path, user, fault, broken=faults is None or fault is not None))
            yield from found
            if fault and not any(problem.blocks_jobs for problem in found):
                seen = f"in the container, {fault}"
                yield Problem("device_lost", seen, "A restart of the container brings it.", needs_restart=True)

    def _without_a_source(self, asked: bool) -> Iterator[Problem]:
        """Lines for cards, devices and files that the node does not have and cannot make."""
        for device in self._next.values():
            remove = self._editor.remove_device(device)
            seen = f"the config passes {device.path} through, which the node does not have"
            if device.minor in self._absent:
                yield Problem("line_without_card", seen, "The line is optional and does nothing.", remove, False)
            elif device.minor is not None and self._host.minors and device.minor not in self._host.minors:
                advice = "If the card should be there, mend that on the node instead. Otherwise remove the line."
                blocks = device.path in self._now or not asked
                failed = None in self._host.slots.values()  # probably this very card
                yield Problem("card_missing", seen, advice, [] if failed else remove, blocks, needs_restart=True)
            elif not (device.optional or device.path in self._host.device_options or os.path.exists(device.path)):
                advice = "The container cannot start again until the device is back or its line is gone."
                yield Problem("source_missing", seen, advice, remove, blocks_jobs=not asked)
        for key, path in self._editor.next_entries:
            if key == "lxc.include" and not os.path.exists(path):
                seen = f"the config includes {path}, which the node does not have"
                advice = "The container cannot start again until the file is back or its line is gone."
                yield Problem("source_missing", seen, advice, self._editor.remove_lines(key, path), not asked)

    def _of_device(self, path: str, user: str, fault: DeviceFault | None, broken: bool) -> Iterator[Problem]:
        device = self._next.get(path)
        if device:
            yield from self._mode(device, user, fault, broken)
        elif self._hook and (path != UVM or self._hook.gives_cuda):
            return
        elif path in self._now:
            seen = f"a pending change takes {path} away at the next start"
            yield Problem("removal_pending", seen, "Take it back.", [self._editor.revert(self._now[path].key)], False)
        elif self._hook:
            yield self._hook_without_cuda(self._hook.capabilities, broken)
        else:
            seen = f"the config does not pass {path} through"
            yield Problem("device_not_passed", seen, "Add it.", [self._editor.add_device(path)], broken, True)
        if device.raw if device else self._editor.uses_raw_lines and not self._hook:
            yield from self._major(path, fault, broken)

    def _hook_without_cuda(self, capabilities: list[str], broken: bool) -> Problem:
        remove = [line for key in HOOK_ENVIRONMENT_KEYS for line in self._editor.remove_lines(key, _CAPABILITIES)]
        add = self._editor.add_line(HOOK_ENVIRONMENT_KEYS[0], _CAPABILITIES + ",".join(["compute", *capabilities]))
        seen = f"LXC's NVIDIA hook is set to {','.join(capabilities)}, which leaves out CUDA and {UVM}"
        return Problem("hook_without_cuda", seen, "Add the capability compute.", [*remove, add], broken, True)

    def _mode(self, device: Device, user: str, fault: DeviceFault | None, broken: bool) -> Iterator[Problem]:
        if device.raw and not os.path.exists(device.path):
            return
        if device.raw:
            status = os.stat(device.path)
            mode, for_someone = status.st_mode & 0o777, bool(status.st_uid or status.st_gid)
        else:
            written = device.options.get("mode", "0660")
            mode = int(written, 8) if re.fullmatch("[0-7]+", written) else 0
            for_someone = any(device.options.get(owner, "0") != "0" for owner in ("uid", "gid"))
        read_only = device.options.get("deny-write", "0") != "0"
        if mode & _OTHERS_READ_AND_WRITE == _OTHERS_READ_AND_WRITE and not read_only:
            return
        # Only a try can tell whether the user is in the device's group.
        tried = device == self._now.get(device.path) and (fault.kind == "closed" if fault else not broken)
        is_owner = user == "root" and not (device.raw and self._unprivileged)
        if fault if tried else read_only or not (is_owner or for_someone):
            seen = f"{device.path} has {'deny-write' if read_only else f'mode {mode:04o}'}, which shuts {user} out"
            advice = "Open it to all users of the container."
            yield Problem("device_mode", seen, advice, [self._editor.open_to_all(device)], broken, not device.raw)

    def _major(self, path: str, fault: DeviceFault | None, broken: bool) -> Iterator[Problem]:
        major = self._host.major_of(path)
        rules = [value for key, value in self._editor.next_entries if key == _ALLOW_KEY]
        # An unprivileged container needs no rule.
        if major is None or (self._unprivileged and not rules):
            return
        if any(re.match(rf"a\b|c +(\*|{major}):", rule) for rule in rules):
            return
        refused = fault is not None and fault.kind == "closed"
        yield Problem(
            "major_not_allowed",
            f"{path} has the major number {major}, and the config allows only: {', '.join(rules) or 'nothing'}",
            "Allow it. The number can change at each boot; pct set --devN, in place of raw lines, follows it.",
            [self._editor.add_line(_ALLOW_KEY, f"c {major}:* rwm")],
            blocks_jobs=refused or (broken and not self._unprivileged),
            needs_restart=True,
        )
