"""Hold the simulated driver and the passthrough to what the real ones do."""

import pytest

from lab import ContainerSpec, Lab, NodeSpec, engines, wait_for
from tests.lab.harness import TRAIN, start, train

CU_INIT = """python3 -c 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit(0))'"""
HOOK = r"lxc.hook.mount: /usr/share/lxc/hooks/nvidia\nlxc.environment: NVIDIA_VISIBLE_DEVICES=all"
CONFIG = "/etc/pve/lxc/202.conf"
CONTEXT = """\
import ctypes, signal
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_void_p())
print("ready", cuda.cuInit(0), *(cuda.cuDevicePrimaryCtxRetain(context, device) for device in (1, 0)), flush=True)
signal.pause()
"""


def add(line):
    return f"sed -i '1i {line}' {CONFIG}"


def answers(machine, user=None):
    """The exit status of nvidia-smi, and what cuInit returns."""
    return machine.run("nvidia-smi", user=user, check=False).returncode, int(machine.run(CU_INIT, user=user).stdout)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("device", "expected"), [("nvidia-uvm", (0, 999)), ("nvidia-uvm-tools", (0, 0)), ("nvidiactl", (9, 100))]
)
def test_a_device_that_the_node_lacked_at_the_start_is_an_empty_file(node, device, expected):
    node.run(f"rm /dev/{device}")
    node[201].reboot()
    assert node[201].run(f"stat -c '%F %a' /dev/{device}").stdout == "regular empty file 0\n"
    assert answers(node[201]) == expected


def test_a_job_without_uvm_falls_back_to_the_cpu(node):
    node.run("pct set 202 --delete dev2 && pct reboot 202")
    assert "Training on the CPU" in train(node[202]).output() and not any(node.used_mib())


def test_cuinit_maps_the_gpus_and_holds_a_little(node):
    node.fault(200, cuda_delay=600)
    probe = node[200].spawn(CU_INIT)
    wait_for(lambda: node.used_mib() == [4, 4, 0, 0])
    assert "/dev/nvidia3\n" in node.read(f"/proc/{probe.node_pid}/maps")


@pytest.mark.gpu
def test_a_context_makes_a_holder_that_the_driver_lists(node):
    node[201].write("/root/context.py", CONTEXT)
    job = start(node[201], "python3 /root/context.py")
    assert job.output() == "ready 0 101 0\n" and node.used_mib()[0] > 100
    assert node.run("nvidia-smi --query-compute-apps=pid --format=csv,noheader").stdout == f"{job.node_pid}\n"


def test_a_device_without_a_gid_or_mode_is_for_root_alone(node):
    container = node[202]
    assert answers(container, "trainer") == (0, 0)
    node.run("pct set 202 --dev2 /dev/nvidia-uvm && pct reboot 202")
    assert container.run("stat -c '%a %U %G' /dev/nvidia-uvm").stdout == "660 root root\n"
    assert (answers(container), answers(container, "trainer")) == ((0, 0), (0, 999))
    node.restore()
    assert answers(container, "trainer") == (0, 0)


def test_libraries_must_match_the_loaded_driver(node):
    container = node[201]
    assert "libcuda.so.1 " in container.run("ldconfig -p").stdout
    container.install_driver("570.86.10")
    assert answers(container) == (18, 803) and container.read("/sys/module/nvidia/version") == "580.178.04\n"
    node.install_driver("570.86.10")
    assert answers(node) == (18, 803)
    node.reboot()
    assert container.run("nvidia-smi", check=False).returncode == 9  # nothing made the devices before its start
    node.run("nvidia-modprobe -c 0 -c 1 && nvidia-modprobe -u -c 0 && pct reboot 201")
    assert answers(container) == (0, 0)


def test_the_driver_can_be_unloaded_and_loaded(node):
    node.unload_driver()
    assert answers(node) == (9, 100) and "nvidia" not in node.read("/proc/devices")
    node.run("nvidia-modprobe -c 0")
    assert answers(node) == (0, 999)
    node.run("nvidia-modprobe -u -c 0")
    assert answers(node) == (0, 0) and "239 nvidia-uvm\n" in node.read("/proc/devices")


def test_each_form_of_passthrough_gives_its_cards():
    forms = ("raw", "include", "hook")
    specs = [
        ContainerSpec(200 + at, gpus=[at], unprivileged=form == "hook", passthrough=form, systemd=False)
        for at, form in enumerate(forms)
    ]
    with Lab([NodeSpec("pve1", gpus=3, containers=specs)], pct_delay=0) as lab:
        node = lab["pve1"]
        for container, uuid in zip(node.containers.values(), node.uuids):
            assert container.run("nvidia-smi --query-gpu=uuid --format=csv,noheader").stdout == f"{uuid}\n"
            assert answers(container, "trainer") == (0, 0)
        node.run("sed -i 's/c 239:/c 508:/' /etc/pve/lxc/200.conf && pct reboot 200")
        node.run("sed -i /CAPABILITIES/d /etc/pve/lxc/202.conf && pct reboot 202")
        assert answers(node[200]) == answers(node[202]) == (0, 999)
        assert "Operation not permitted" in node[200].run(": </dev/nvidia-uvm", check=False).stderr


@pytest.mark.parametrize(
    ("release", "command", "status", "said"),
    [
        (8, "pct set 202 --dev9 /dev/nvidia0 && pct exec 202 -- ls /dev/nvidia0", 2, "No such file"),
        (9, "pct set 202 --dev9 /dev/nvidia0,mode=0606 && pct exec 202 -- stat -c %a /dev/nvidia0", 0, "606"),
        (9, "pct set 202 --dev9 /dev/nvidia7", 2, "Device /dev/nvidia7 does not exist"),
        (9, "pct set 202 --dev9 /dev/nvidiactl", 1, "File exists"),
        (9, "rm /dev/nvidia2; pct set 202 --cores 3 || grep '^cores: 3' /etc/pve/lxc/202.conf", 0, "cores: 3"),
        (9, "pct set 202 --delete dev9", 0, "cannot delete 'dev9'"),
        (9, "pct set 202 --cores 3 --digest 0123", 255, "detected modified configuration"),
        (9, "pct stop 202 && pct reboot 202", 255, "VM 202 not running"),
        (9, "pct set 202 --delete dev0 && pct shutdown 202 && grep -c ^dev0 /etc/pve/lxc/202.conf", 1, "0"),
        (9, "sed -i '1i lock: backup' /etc/pve/lxc/202.conf && pct reboot 202", 255, "lxc.hook.pre-start"),
        (8, "pct set 202 --dev9 /dev/nvidiactl && pct reboot 202", 255, "startup for container '202' failed"),
        (7, "pct set 202 --dev9 /dev/nvidia0", 255, "Unknown option: dev9"),
        (7, "pct reboot 202 && pct exec 202 -- ls /dev/nvidiactl", 2, "No such file"),
        (8, "pct set 202 --mp0 /srv/gone,mp=/data", 1, "unable to hotplug mp0"),
        (8, "touch /tmp/seen && pct set 202 --mp0 /tmp,mp=/data && pct exec 202 -- ls /data", 0, "seen"),
        (8, "pct stop 202 && pct set 202 --mp0 /srv/gone,mp=/data && pct start 202", 255, "lxc.hook.pre-start"),
        (9, "pct set 202 --hookscript local:snippets/gone.sh", 2, "does not exist"),
        (9, f"{add('hookscript: local:snippets/gone.sh')} && pct reboot 202", 255, "hookscript error"),
        (9, f"{add('mp0: nas:202/disk.raw,mp=/data')} && pct reboot 202", 255, "storage 'nas' does not exist"),
        (9, f"{add('net1: name=eth1,bridge=vmbr9')} && pct reboot 202", 255, "bridge 'vmbr9' does not exist"),
        (9, f"{add('template: 1')} && pct reboot 202", 255, "if it's a template"),
        (9, f"{add('lxc.mount.entry: /dev dev none bind')} && pct reboot 202", 255, "Failed to run autodev hooks"),
        (9, f"{add('lxc.hook.pre-start: false')}; pct reboot 202; pct start 202", 255, "unable to get PID for CT 202"),
        (
            9,
            rf"pct stop 202; printf '[pve:pending]\nswap: 7\n' >>{CONFIG}; pct set 202 --cores 3; cat {CONFIG}",
            0,
            "pending]\nswap: 7",
        ),
        (9, f"sed -i '1i {HOOK}' /etc/pve/lxc/200.conf && pct stop 200 && pct start 200", 255, "run mount hooks"),
    ],
)
def test_pct_behaves_as_that_release_of_proxmox(node, release, command, status, said):
    node.behave_as_proxmox(release)

    done = node.run(command, check=False)

    assert done.returncode == status
    assert said in done.stdout + done.stderr


def test_pct_reboot_lets_a_job_save(node):
    train(node[202], "--checkpoint /root/saved")
    node.run("pct reboot 202")
    assert node[202].read("/root/saved")


def test_raw_lines_among_the_pending_changes_replace_the_live_ones(node):
    node.run(r"sed -i 's/^\[before-upgrade\]/[pve:pending]\nlxc.prlimit.nofile: 77\n&/' /etc/pve/lxc/201.conf")
    node[201].reboot()
    assert node[201].run("ulimit -n; echo /dev/nvidia*").stdout == "77\n/dev/nvidia*\n"


def test_the_kernel_log_is_the_nodes_own(node):
    node.kernel_log("NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.")
    [line] = node.run("dmesg").stdout.splitlines()
    assert line.endswith("] NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.")


def test_a_dead_lxcfs_lasts_until_a_reboot(both):
    for container in both:
        container.break_lxcfs()
        assert "Transport endpoint is not connected" in container.run("cat /proc/uptime", check=False).stderr
        container.reboot()
        assert container.read("/proc/uptime")


@pytest.mark.parametrize(("engine", "set_up"), [("docker", engines.start_docker), ("podman", engines.set_up_podman)])
def test_a_nested_container_can_hold_a_gpu(node, engine, set_up):
    node[200].run(f"{engine} run -d --name job {set_up(node[200])} python3 {TRAIN} --mib 100")
    wait_for(lambda: node.used_mib()[0] == 100, 60)
    node[200].run(f"{engine} stop -t 0 job")
    wait_for(lambda: not any(node.used_mib()))
