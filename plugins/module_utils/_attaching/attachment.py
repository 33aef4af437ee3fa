"""Attaches one container, or takes that back. Whatever can be known to fail, fails in `look`, which changes nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from .._core.failure import GpuOpsError
from .._gpu.devices import CONTROL, UVM, card_path
from .._target.blockers import hook_refusal, missing_sources, passed_twice
from .._target.container import Container
from .._target.ctconfig import HOOK_ENVIRONMENT_KEYS, Entry, devices, is_nvidia_hook, nvidia_hook
from .._target.device_access import device_faults
from .._target.node import Node
from .._target.passthrough import card_users, describe_cards, named_minors, passed_gpus
from .._target.pve import find_config, with_includes
from . import inside, node_files, plan, restart
from .config import back_up, read_config, replace_gpu_lines, require_editable, set_devices
from .mount import DRIVER_MOUNT
from .proof import job_surroundings, prove


class Attachment:
    """One container's way from its present config to the wanted one."""

    def __init__(self, node: Node, container: Container) -> None:
        self._node = node
        self._container = container
        self._settings = container.settings.attach
        self._config = read_config(container.vmid)
        self._running = container.cgroup.running()
        self.present = self._settings.state == "present"
        self.devices: list[str] = []  # none if it is to be detached, or is left to LXC's hook
        self.before = self.after = plan.gpu_lines(self._config.next_entries)
        self._why_restart: str | None = None
        self._backup: str | None = None

    def look(self) -> None:
        """Works out the changes, and fails if they cannot be made."""
        if self._running:
            self._container.connect()
        if self.present:
            self._look_to_attach()
        elif DRIVER_MOUNT in self._config.entries:
            self.after = plan.taken_back(self._config.entries, node_files.original_lines(self._container.vmid))
            self._why_restart = "Proxmox cannot take a device or a mount from a running container"
        if self._changes_config or self._adds_devices or self._restarts:
            self._require_startable()
        if self._running and self._why_restart and not self._settings.restart:
            raise GpuOpsError("restart_needed", f"{self._why_restart}. Nothing was changed")

    @property
    def _changes_config(self) -> bool:
        return sorted(self.before) != sorted(self.after)

    @property
    def _adds_devices(self) -> bool:
        """Whether devN keys are to be set, or have been set and are still pending."""
        configs = (self._config, self._config._replace(pending=()))
        return bool(self.devices) and any(plan.device_changes(config, self.devices) for config in configs)

    @property
    def _restarts(self) -> bool:
        return bool(self._why_restart) if self._running else self.present and self._settings.restart

    def _look_to_attach(self) -> None:
        container, entries = self._container, with_includes(self._config.next_entries)
        if self._running:
            job_surroundings(container)
        hook = nvidia_hook(entries)
        minors = self._chosen_minors(entries)
        if hook and hook.gives_cuda and not hook_refusal(entries) and not any(map(plan.is_managed, devices(entries))):
            if minors != passed_gpus(entries, container.view.slots).minors:
                seen = "LXC's NVIDIA hook gives this container other cards than gpu_attach_cards names"
                raise GpuOpsError("bad_input", seen, "Change NVIDIA_VISIBLE_DEVICES in its config, or remove the hook.")
            return
        plan.require_convertible(self._config.entries)
        # The node makes the tools' device together with the other, and CUDA starts without it.
        tools = [plan.UVM_TOOLS] if os.path.exists(plan.UVM_TOOLS) or not os.path.exists(UVM) else []
        self.devices = [*map(card_path, minors), CONTROL, UVM, *tools]
        self.after = plan.gpu_lines(plan.after(self._config, self.devices))
        for minor, vmids in card_users(container.view.slots).items():
            if minor in minors and (others := [str(vmid) for vmid in vmids if vmid != container.vmid]):
                container.outcome.note(
                    f"It shares {card_path(minor)} with container {', '.join(others)}. "
                    "While both use it, a reset needs gpu_reset_scope=job."
                )
        if self._running:
            inside.require_glibc(container)
            self._why_restart = self._reason_to_restart()

    def _chosen_minors(self, entries: list[Entry]) -> list[int]:
        view = self._container.view
        if not view.version:
            raise GpuOpsError("driver_not_loaded", "the node's NVIDIA driver is not loaded", "Run doctor.yml.")
        passed = passed_gpus(entries, view.slots)
        named = {name: named_minors(name, view.slots) for name in self._settings.cards}
        gone = [card_path(minor) for minor in passed.minors if minor not in {card.minor for card in view.cards}]
        if unknown := [name for name, minors in named.items() if not minors]:
            seen = f"gpu_attach_cards names {', '.join(unknown)}, which is not one card of the node's NVIDIA driver"
        elif named:
            return sorted({minor for minors in named.values() for minor in minors})
        elif gone or passed.unplaced:
            seen = f"the config names {', '.join(gone + passed.unplaced)}, which the node's driver does not have"
        elif not passed.minors:
            seen = "the container has no card yet"
        else:
            return passed.minors
        advice = "Set gpu_attach_cards to indexes, UUIDs or PCI addresses from that list, or to all."
        raise GpuOpsError("bad_input", f"{seen}. The node has: {describe_cards(view.slots)}", advice)

    def _reason_to_restart(self) -> str | None:
        live = [device for device in devices(self._config.entries) if plan.is_managed(device)]
        if plan.other_ways(self._config.entries):
            return "its raw GPU lines can only be converted while it is stopped"
        if DRIVER_MOUNT not in self._config.entries or not inside.has_mount(self._container):
            return "the driver's folder can only be mounted when the container starts"
        if any(device.path not in self.devices or not plan.is_open(device) for device in live):
            return "Proxmox cannot change or remove a device of a running container"
        if faults := device_faults(self._container, "root", [device.path for device in live]):
            return f"in the container, {faults[0]}"
        return None

    def _require_startable(self) -> None:
        require_editable(self._config)
        if any(key.startswith("lxc.") for key, _value in self._config.pending):
            seen = "lxc.* lines stand below [pve:pending], where they replace all others at the next start"
            raise GpuOpsError("start_blocked", seen, "Run doctor.yml, which prints the commands that move them.")
        entries = with_includes([*(line for line in self._config.next_entries if line not in self.before), *self.after])
        timeout = self._container.settings.probe_timeout
        if blockers := missing_sources(entries, self.devices, timeout) + passed_twice(entries):
            raise GpuOpsError("start_blocked", f"the container could not start: {'; '.join(blockers)}")

    def carry_out(self) -> None:
        """Makes the changes and the proof, or in check mode says whether there are any. The node is ready."""
        container, outcome = self._container, self._container.outcome
        if self._node.check_mode:
            self._predict()
            return
        if self._running and self._adds_devices and not self._why_restart:
            self._hot_plug()
        if self._restarts:
            if self._running and not restart.end_jobs(self._node, container):
                return
            outcome.changed = True
            self._back_up()
            if self._running:
                restart.stop(container)
            restart.change_and_start(container, self._change_config)
        elif not self._running and self._changes_config:
            outcome.changed = True
            self._back_up()
            self._change_config()
        if not self.present:
            node_files.forget_lines(container.vmid)
        self._finish_inside()

    def _predict(self) -> None:
        container, outcome = self._container, self._container.outcome
        if self._running and self._restarts:
            restart.end_jobs(self._node, container)
            outcome.note(f"It would be restarted: {self._why_restart}.")
        elif self._running and self._adds_devices:
            outcome.note("Proxmox 9 adds a card at once. On Proxmox 8 that needs gpu_attach_restart=true.")
        outcome.changed |= self._changes_config or self._adds_devices or self._restarts
        if self._running and (self.devices or not self.present):
            outcome.changed |= inside.update_files(container, self.present, apply=False)
        if self.present and not (self._running or self._restarts):
            raise self._stopped()
        if self.present and not outcome.changed:
            prove(container)

    def _back_up(self) -> None:
        if self._changes_config and not self._backup:
            self._backup = back_up(self._container.vmid)
            self._container.outcome.note(f"Its old config is kept on the node as {self._backup}.")

    def _hot_plug(self) -> None:
        container = self._container
        self._back_up()
        refusal = set_devices(container, self.devices)
        config = read_config(container.vmid)
        container.outcome.changed |= config != self._config
        if refusal or plan.device_changes(config._replace(pending=()), self.devices):
            self._why_restart = refusal or "Proxmox has left the new devices pending until the container's next start"
            if not self._settings.restart:
                raise GpuOpsError("restart_needed", self._why_restart)

    def _change_config(self) -> None:
        container, entries = self._container, read_config(self._container.vmid).entries
        if not self.present:
            original = node_files.original_lines(container.vmid)
            replace_gpu_lines(container, lambda now: plan.taken_back(now, original))
        elif self.devices:
            if DRIVER_MOUNT not in entries:
                node_files.remember_lines(
                    container.vmid, [line for line in plan.gpu_lines(entries) if _can_return(line)]
                )
            replace_gpu_lines(container, lambda now: plan.converted(now, self.devices))
            if said := set_devices(container, self.devices):
                raise GpuOpsError("pct_failed", said)

    def _finish_inside(self) -> None:
        outcome = self._container.outcome
        if not self._container.cgroup.running():
            if self.present:
                raise self._stopped()
            outcome.note("It is stopped. To remove the files inside it too, run this again while it runs.")
            return
        with self._entered_anew() as container:
            if self.devices or not self.present:
                outcome.changed |= inside.update_files(container, self.present, apply=True)
            if self.present:
                prove(container)

    def _stopped(self) -> GpuOpsError:
        advice = "Start it and run again, or add -e gpu_attach_restart=true to have it started."
        return GpuOpsError("container_stopped", "the container is stopped, so its GPUs are not proved", advice)

    @contextmanager
    def _entered_anew(self) -> Iterator[Container]:
        """Enters the container with the config that it has now."""
        old = self._container
        if not self._changes_config and not self._restarts:
            yield old
            return
        container = Container(find_config(old.vmid), old.settings, old.view, old.operator)
        container.outcome = old.outcome
        try:
            container.connect()
            inside.await_boot(container)
            yield container
        finally:
            container.close()


def _can_return(line: Entry) -> bool:
    """Whether a line may be put back later. The hook is only ever replaced where it does not work."""
    return not any(is_nvidia_hook(each) or each[0] in HOOK_ENVIRONMENT_KEYS for each in with_includes([line]))
