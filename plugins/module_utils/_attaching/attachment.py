"""Attaches or detaches one container. Whatever can be known to fail, fails in `prepare`, which changes nothing."""

from __future__ import annotations

import os
from contextlib import suppress

from .._core.failure import GpuOpsError, next_step
from .._core.settings import Settings
from .._gpu.devices import CONTROL, UVM, card_path
from .._gpu.node_boot import HOME
from .._target.cards import describe_cards
from .._target.container import Container
from .._target.ctconfig import Entry, devices, is_nvidia_hook, nvidia_hook
from .._target.device_access import device_faults
from .._target.driver_mount import DRIVER_MOUNT, has_mount
from .._target.gpu_sources import device_hooks, own_hooks
from .._target.node import Node
from .._target.passthrough import passed_gpus
from .._target.pve import find_config, with_includes
from .._target.startable import (
    HOT_PLUGS_DEVICES,
    hook_refusal,
    missing_sources,
    passed_twice,
    proxmox_version,
    why_too_old,
)
from . import inside, node_files, plan, restart
from .choice import chosen_minors, note_lost_cards
from .config import back_up, read_config, replace_gpu_lines, require_editable, require_room, set_devices
from .indexes import Renumbering
from .node_files import WayBack
from .proof import job_context, open_devices, prove, starts_cuda


class Attachment:
    """Takes one container from its present config to the wanted one."""

    def __init__(self, node: Node, container: Container) -> None:
        self._node = node
        self._container = container
        self._may_restart = container.settings.attach.restart
        self._config = read_config(container.vmid)
        self._running = container.cgroup.running()
        self.present = container.settings.attach.state == "present"
        self.devices: list[str] = []  # empty if the container is to be detached, or is left to LXC's hook
        self.before = self.after = plan.gpu_lines(self._config.next_entries)
        self._opened: list[str] = []  # the cards and the control device that the running container really has
        self._way_back = node_files.read_way_back(container.vmid)
        self._why_restart: str | None = None
        self._backup: str | None = None

    def prepare(self, given: Settings) -> None:
        """Works out the changes, and fails if they cannot be made. `given` are the settings as the user gave them."""
        container = self._container
        if self._running:
            container.connect()
            self._opened = open_devices(container, [CONTROL, *(card_path(each.minor) for each in container.view.cards)])
            if self._way_back and not (self.present and self._loss(self._way_back)):
                self._way_back = None
        if self.present:
            self._plan_attaching()
        elif DRIVER_MOUNT in self._config.entries:
            self.after = plan.detached(self._config.entries, node_files.original_lines(container.vmid))
            self._why_restart = "Proxmox cannot take a device or a mount from a running container"
        elif node_files.has_record(container.vmid):
            self._require_no_added_devices()
        if not self._changes_anything:
            return
        if self.present:
            note_lost_cards(container, {*self._present_minors} - {*self.minors})
        self._require_startable()
        require_room(HOME)
        if not self._way_back:  # or else the play that was cut off has checked it
            self._keep_jobs_on_their_cards(given)
        if self._starts:
            self._require_restartable()

    def _require_restartable(self) -> None:
        if not self._may_restart:
            raise self._restart_needed(f"{self._why_restart}. Nothing was changed")
        restart.require_no_ha(self._container.vmid)
        if self._running:
            self._container.outcome.failures += restart.obstacles(self._container)

    @property
    def _next_entries(self) -> list[Entry]:
        """The lines that the container will start with afterwards."""
        return with_includes([*(line for line in self._config.next_entries if line not in self.before), *self.after])

    @property
    def minors(self) -> list[int]:
        """The cards that the container will have afterwards."""
        return passed_gpus(self._next_entries, self._container.view.slots).minors

    @property
    def _present_minors(self) -> list[int]:
        """The cards that the container has now."""
        view = self._container.view
        opened = [card.minor for card in view.cards if card_path(card.minor) in self._opened]
        return opened or passed_gpus(with_includes(list(self._config.entries)), view.slots).minors

    def _keep_jobs_on_their_cards(self, given: Settings) -> None:
        renumbering = Renumbering(self._container, self._present_minors, self.minors)
        renumbering.require_same_meaning(given)
        if not self._running:
            renumbering.require_known_jobs()
        elif jobs := renumbering.jobs_to_stop():
            self._why_restart = self._why_restart or f"the cards of job {', '.join(jobs)} would get other indexes"

    @property
    def _changes_config(self) -> bool:
        return sorted(self.before) != sorted(self.after)

    @property
    def _changes_devices(self) -> bool:
        """Whether devN keys are to be set, or have been set and are still pending."""
        configs = (self._config, self._config._replace(pending=()))
        return bool(self.devices) and any(plan.device_changes(config, self.devices) for config in configs)

    @property
    def _starts(self) -> bool:
        """Whether this run starts the container. A running one is stopped first."""
        if self._running:
            return bool(self._why_restart)
        # The records outlive a detach that was cut off while the container was stopped.
        return self._may_restart and bool(self.present or self._way_back or node_files.has_record(self._container.vmid))

    @property
    def _changes_anything(self) -> bool:
        return self._changes_config or self._changes_devices or self._starts

    def _plan_attaching(self) -> None:
        container, entries = self._container, with_includes(self._config.next_entries)
        if self._running:
            job_context(container)  # an unknown user must fail before the restart, not in the proof
        hook = nvidia_hook(entries)
        self._require_no_device_hook(entries)
        minors = chosen_minors(container, entries)
        if hook and hook.gives_cuda and not hook_refusal(entries) and not any(map(plan.is_managed, devices(entries))):
            if minors != passed_gpus(entries, container.view.slots).minors:
                seen = "LXC's NVIDIA hook gives this container other cards than gpu_attach_cards names"
                raise GpuOpsError("bad_input", seen, "Change NVIDIA_VISIBLE_DEVICES in its config, or remove the hook.")
            return
        version = proxmox_version(container.settings.probe_timeout)
        if too_old := why_too_old(version):
            raise GpuOpsError("proxmox_too_old", too_old, "Upgrade Proxmox VE on the node. Nothing was changed.")
        plan.require_convertible(self._config.entries)
        # nvidia-modprobe makes both UVM files together. If a node has only the first, CUDA starts all the same.
        tools = [plan.UVM_TOOLS] if os.path.exists(plan.UVM_TOOLS) or not os.path.exists(UVM) else []
        self.devices = [*map(card_path, minors), CONTROL, UVM, *tools]
        self.after = plan.gpu_lines(plan.attached(self._config, self.devices))
        if self._running:
            inside.require_glibc(container)
            self._why_restart = self._reason_to_restart(hot_plugs=version >= HOT_PLUGS_DEVICES)
            if self._why_restart and not container.settings.attach.cards:
                self._require_no_other_cards()

    def _require_no_device_hook(self, entries: list[Entry]) -> None:
        """Fails if a hook of the user's makes the device files. It would run after Proxmox has made them, and fail."""
        hooks = device_hooks(entries) if DRIVER_MOUNT not in entries else []
        has_line = any(device.path == CONTROL for device in devices(entries)) or any(map(is_nvidia_hook, entries))
        if not hooks and CONTROL in self._opened and not has_line and DRIVER_MOUNT not in entries:
            hooks = own_hooks(entries)
        if hooks:
            seen = (
                f"its NVIDIA device files seem to come from `{': '.join(hooks[0])}`, which cannot stay beside devN keys"
            )
            advice = "Remove that line from the config. Then run again, and name the cards with gpu_attach_cards."
            raise GpuOpsError("bad_input", seen, advice)

    def _require_no_other_cards(self) -> None:
        """Fails if the restart would take a card that came without a line. Only the user knows if it should stay."""
        known = passed_gpus(with_includes([*self._config.entries, *self.after]), self._container.view.slots).minors
        if others := [card_path(minor) for minor in self._present_minors if minor not in known]:
            seen = (
                f"the container has {', '.join(others)} without a line in its config, and would lose it in the restart"
            )
            cards = describe_cards(self._container.view.slots)
            raise GpuOpsError("bad_input", f"{seen}. The node has: {cards}", "Name its cards with gpu_attach_cards.")

    def _reason_to_restart(self, hot_plugs: bool) -> str | None:
        live = {device.path: device for device in devices(self._config.entries) if plan.is_managed(device)}
        new = [path for path in self.devices if path not in live]
        if self._way_back:
            return "an earlier restart was cut off, and has left the GPUs unusable"
        if plan.raw_gpu_lines(self._config.entries):
            return "the container's raw GPU lines can only be converted while it is stopped"
        if DRIVER_MOUNT not in self._config.entries or not has_mount(self._container):
            return "the driver's folder can only be mounted when the container starts"
        if any(device.path not in self.devices or not plan.is_open(device) for device in live.values()):
            return "Proxmox cannot change or remove a device of a running container"
        faults = device_faults(self._container, "root", [*live, *new])
        if broken := [fault for fault in faults if fault.path in live]:
            return f"in the container, {broken[0]}"
        if taken := sorted({*new} - {fault.path for fault in faults if fault.kind == "missing"}):
            return f"Proxmox cannot add {taken[0]} while the container has a file of that name"
        return "before version 9, Proxmox cannot add a device to a running container" if new and not hot_plugs else None

    def _loss(self, way_back: WayBack) -> str | None:
        """Says what the running container lacks of what it had."""
        if faults := device_faults(self._container, "root", way_back.cards):
            return f"after the restart, {faults[0]}"
        return (
            "after the restart, CUDA no longer starts" if way_back.cuda and not starts_cuda(self._container) else None
        )

    def _require_no_added_devices(self) -> None:
        """Fails if devices outlived the mount line. The record may be of an earlier container, so they are kept."""
        vmid = self._container.vmid
        earlier = {device.path for device in devices(node_files.original_lines(vmid))}
        keys = [device for device in devices(self.before) if not device.raw and plan.is_managed(device)]
        if added := [device.path for device in keys if device.path not in earlier]:
            seen = f"its config has {', '.join(added)}, but no longer the mount line that shows it is attached"
            advice = (
                f"To take them back, add `{': '.join(DRIVER_MOUNT)}` to its config, above any [section]. "
                f"If they are your own, remove {node_files.record_path(vmid)} on the node. Then run again."
            )
            raise GpuOpsError("bad_input", seen, advice)

    def _require_startable(self) -> None:
        require_editable(self._config)
        if any(key.startswith("lxc.") for key, _value in self._config.pending):
            seen = "lxc.* lines stand below [pve:pending], where they replace all others at the next start"
            raise GpuOpsError(
                "start_blocked",
                seen,
                "Run doctor.yml, which prints the commands that move them.",
                [next_step("doctor")],
            )
        entries, timeout = self._next_entries, self._container.settings.probe_timeout
        if blockers := missing_sources(entries, self.devices, timeout) + passed_twice(entries):
            raise GpuOpsError("start_blocked", f"the container could not start: {'; '.join(blockers)}")

    def predict(self) -> None:
        """Says what a real run would change and stop. If that is nothing, it makes the proof."""
        container, outcome = self._container, self._container.outcome
        if self._running and self._starts:
            restart.stop_jobs(self._node, container)
            outcome.note(f"It would be restarted: {self._why_restart}.")
        outcome.changed |= self._changes_anything
        if self._running:
            self._update_inside()
        elif self.present and not self._starts:
            raise _not_proved()
        if self.present and not outcome.changed:
            prove(container)

    def carry_out(self) -> None:
        """Makes the changes and the proof. The node's unit and folder must be in place."""
        container = self._container
        if self._running and self._changes_devices and not self._why_restart:
            self._hot_plug()
        if self._starts:
            if not self._restart():
                return
        elif not self._running and self._changes_config:
            self._back_up()
            container.outcome.changed = True
            self._change_config()
        if container.cgroup.running():
            node_files.keep_way_back(container.vmid, None)
        if not self.present:
            node_files.forget_lines(container.vmid)
        self._finish_inside()

    def _restart(self) -> bool:
        """Starts the container with the new config, or else with the old one. False if its jobs did not stop."""
        container = self._container
        way_back = self._way_back or self._present_state()
        self._back_up()
        node_files.keep_way_back(container.vmid, way_back)
        try:
            if self._running and not restart.stop_jobs(self._node, container):
                return False
            container.outcome.changed = True
            if self._running:
                restart.shut_down(container)
            if said := restart.change_and_start(container, self._change_config) or self._check_start(way_back):
                raise GpuOpsError("start_failed", f"{said}. {self._go_back(way_back)}")
            return True
        finally:
            if container.cgroup.running():
                node_files.keep_way_back(container.vmid, None)

    def _present_state(self) -> WayBack:
        """Takes the lines from before the shutdown, since that applies the pending changes."""
        kept = [path for path in self._opened if path in self.devices and path != CONTROL]
        has_cuda = bool(self._opened and self.devices) and starts_cuda(self._container)
        return WayBack(plan.gpu_lines(self._config.entries), kept, has_cuda)

    def _check_start(self, way_back: WayBack) -> str | None:
        """Says what the restarted container has lost."""
        if not self.devices or not (way_back.cards or way_back.cuda):
            return None
        try:
            self._enter_again()
            self._update_inside()
            return self._loss(way_back._replace(cards=[path for path in way_back.cards if path in self.devices]))
        except GpuOpsError as error:
            return f"after the restart, {error.failure.seen}"

    def _go_back(self, way_back: WayBack) -> str:
        """Starts the container with its old lines, and says how that ended."""
        container = self._container
        if said := restart.go_back(container, way_back.lines):
            state = "It runs with the new config" if container.cgroup.running() else "It is stopped"
            return f"{state}, since going back failed too: {said}"
        if DRIVER_MOUNT not in way_back.lines:
            node_files.forget_lines(container.vmid)
            with suppress(GpuOpsError):
                self._enter_again()
                inside.update_files(container, present=False, apply=True)
        return "It runs again with its old config"

    def _enter_again(self) -> None:
        container = self._container
        container.start_over(find_config(container.vmid))
        container.connect()
        inside.await_boot(container)

    def _back_up(self) -> None:
        if self._changes_config and not self._backup:
            try:
                self._backup = back_up(self._container.vmid)
            except OSError as error:
                raise GpuOpsError("write_failed", f"on the node: {error}", "Check that path and its disk.") from None
            self._container.outcome.note(f"Its old config is kept on the node as {self._backup}.")

    def _hot_plug(self) -> None:
        """Adds the devices to the running container. If Proxmox does not do that after all, a restart is needed."""
        container = self._container
        self._back_up()
        refusal = set_devices(container, self.devices)
        config = read_config(container.vmid)
        container.outcome.changed |= config != self._config
        if refusal or plan.device_changes(config._replace(pending=()), self.devices):
            self._why_restart = refusal or "Proxmox has left the new devices pending until the container's next start"
            if not self._may_restart:
                raise self._restart_needed(self._why_restart)
            self._require_restartable()

    def _change_config(self) -> None:
        container, entries = self._container, read_config(self._container.vmid).entries
        if not self.present and DRIVER_MOUNT in entries:
            original = node_files.original_lines(container.vmid)
            replace_gpu_lines(container, lambda now: plan.detached(now, original))
        elif self.devices:
            if DRIVER_MOUNT not in entries:
                node_files.remember_lines(container.vmid, plan.worth_restoring(entries))
            replace_gpu_lines(container, lambda now: plan.converted(now, self.devices))
            if refusal := set_devices(container, self.devices):
                raise GpuOpsError("pct_failed", refusal)

    def _finish_inside(self) -> None:
        container = self._container
        if not container.cgroup.running():
            if self.present:
                raise _not_proved()
            if self._changes_config:
                container.outcome.note("It is stopped. To remove the files inside it too, repeat this while it runs.")
            return
        if self._changes_anything:
            self._enter_again()
        self._update_inside()
        if self.present:
            prove(container)
        else:
            container.outcome.facts["checked"] = ["The container has nothing that attach.yml added."]

    def _update_inside(self) -> None:
        if self.devices or not self.present:
            differed = inside.update_files(self._container, self.present, apply=not self._node.check_mode)
            self._container.outcome.changed |= differed

    def _restart_needed(self, seen: str) -> GpuOpsError:
        state = {} if self.present else {"gpu_attach_state": "absent"}
        absent = "" if self.present else " -e gpu_attach_state=absent"
        advice = f"Run attach.yml -e gpu_attach_restart=true{absent}. That lets the jobs save, then restarts it."
        return GpuOpsError("restart_needed", seen, advice, [next_step("attach", gpu_attach_restart="true", **state)])


def _not_proved() -> GpuOpsError:
    advice = "Run attach.yml -e gpu_attach_restart=true, which starts the container."
    return GpuOpsError(
        "container_stopped",
        "the container is stopped, so its GPUs are not proved",
        advice,
        [next_step("attach", gpu_attach_restart="true")],
    )
