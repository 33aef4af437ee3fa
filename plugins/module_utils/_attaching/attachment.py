"""Attaches or detaches one container. Whatever can be known to fail, fails in `prepare`, which changes nothing."""

from __future__ import annotations

import os

from .._core.failure import GpuOpsError, next_step
from .._gpu.devices import CONTROL, UVM, card_path
from .._target.blockers import hook_refusal, missing_sources, passed_twice
from .._target.container import Container
from .._target.ctconfig import devices, nvidia_hook
from .._target.device_access import device_faults
from .._target.driver_mount import DRIVER_MOUNT, has_mount
from .._target.node import Node
from .._target.passthrough import passed_gpus
from .._target.pve import find_config, with_includes
from . import inside, node_files, plan, restart
from .choice import chosen_minors, note_shared_cards
from .config import back_up, read_config, replace_gpu_lines, require_editable, set_devices
from .proof import job_context, prove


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
        self._why_restart: str | None = None
        self._backup: str | None = None

    def prepare(self) -> None:
        """Works out the changes, and fails if they cannot be made."""
        if self._running:
            self._container.connect()
        if self.present:
            self._plan_attaching()
        elif DRIVER_MOUNT in self._config.entries:
            self.after = plan.detached(self._config.entries, node_files.original_lines(self._container.vmid))
            self._why_restart = "Proxmox cannot take a device or a mount from a running container"
        elif node_files.has_record(self._container.vmid):
            self._require_no_added_devices()
        if self._changes_anything:
            self._require_startable()
        if self._running and self._why_restart:
            if not self._may_restart:
                raise self._restart_needed(f"{self._why_restart}. Nothing was changed")
            self._container.outcome.failures += restart.obstacles(self._container)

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
        # The record outlives a detach that was cut off while the container was stopped.
        return self._may_restart and (self.present or node_files.has_record(self._container.vmid))

    @property
    def _changes_anything(self) -> bool:
        return self._changes_config or self._changes_devices or self._starts

    def _plan_attaching(self) -> None:
        container, entries = self._container, with_includes(self._config.next_entries)
        if self._running:
            job_context(container)  # an unknown user must fail before the restart, not in the proof
        hook = nvidia_hook(entries)
        minors = chosen_minors(container, entries)
        if hook and hook.gives_cuda and not hook_refusal(entries) and not any(map(plan.is_managed, devices(entries))):
            if minors != passed_gpus(entries, container.view.slots).minors:
                seen = "LXC's NVIDIA hook gives this container other cards than gpu_attach_cards names"
                raise GpuOpsError("bad_input", seen, "Change NVIDIA_VISIBLE_DEVICES in its config, or remove the hook.")
            return
        plan.require_convertible(self._config.entries)
        # nvidia-modprobe makes both UVM files together. If a node has only the first, CUDA starts all the same.
        tools = [plan.UVM_TOOLS] if os.path.exists(plan.UVM_TOOLS) or not os.path.exists(UVM) else []
        self.devices = [*map(card_path, minors), CONTROL, UVM, *tools]
        self.after = plan.gpu_lines(plan.attached(self._config, self.devices))
        note_shared_cards(container, minors)
        if self._running:
            inside.require_glibc(container)
            self._why_restart = self._reason_to_restart()

    def _reason_to_restart(self) -> str | None:
        live = [device for device in devices(self._config.entries) if plan.is_managed(device)]
        if plan.raw_gpu_lines(self._config.entries):
            return "the container's raw GPU lines can only be converted while it is stopped"
        if DRIVER_MOUNT not in self._config.entries or not has_mount(self._container):
            return "the driver's folder can only be mounted when the container starts"
        if any(device.path not in self.devices or not plan.is_open(device) for device in live):
            return "Proxmox cannot change or remove a device of a running container"
        if faults := device_faults(self._container, "root", [device.path for device in live]):
            return f"in the container, {faults[0]}"
        return None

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
        entries = with_includes([*(line for line in self._config.next_entries if line not in self.before), *self.after])
        timeout = self._container.settings.probe_timeout
        if blockers := missing_sources(entries, self.devices, timeout) + passed_twice(entries):
            raise GpuOpsError("start_blocked", f"the container could not start: {'; '.join(blockers)}")

    def predict(self) -> None:
        """Says what a real run would change and stop. If that is nothing, it makes the proof."""
        container, outcome = self._container, self._container.outcome
        if self._running and self._starts:
            restart.stop_jobs(self._node, container)
            outcome.note(f"It would be restarted: {self._why_restart}.")
        elif self._running and self._changes_devices and not self._may_restart:
            outcome.note("Proxmox 9 adds a card at once. Proxmox 8 needs gpu_attach_restart=true for that.")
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
            if self._running and not restart.stop_jobs(self._node, container):
                return
            self._begin_change()
            if self._running:
                restart.shut_down(container)
            restart.change_and_start(container, self._change_config)
        elif not self._running and self._changes_config:
            self._begin_change()
            self._change_config()
        if not self.present:
            node_files.forget_lines(container.vmid)
        self._finish_inside()

    def _begin_change(self) -> None:
        self._container.outcome.changed = True
        self._back_up()

    def _back_up(self) -> None:
        if self._changes_config and not self._backup:
            self._backup = back_up(self._container.vmid)
            self._container.outcome.note(f"Its old config is kept on the node as {self._backup}.")

    def _hot_plug(self) -> None:
        """Tries to add the devices to the running container. Only the result tells whether Proxmox can do that."""
        container = self._container
        self._back_up()
        refusal = set_devices(container, self.devices)
        config = read_config(container.vmid)
        container.outcome.changed |= config != self._config
        if refusal or plan.device_changes(config._replace(pending=()), self.devices):
            self._why_restart = refusal or "Proxmox has left the new devices pending until the container's next start"
            if not self._may_restart:
                raise self._restart_needed(self._why_restart)
            container.outcome.failures += restart.obstacles(container)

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
            container.start_over(find_config(container.vmid))
            container.connect()
            inside.await_boot(container)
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
