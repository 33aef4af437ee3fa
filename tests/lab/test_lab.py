"""Hold the lab's stand-ins to what was measured on the real `pct` and real GPUs."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from lab import Container, ContainerSpec, Lab, Node, NodeSpec, Proc, wait_for
from lab.common import REPOSITORY

MEMORY = "nvidia-smi --query-gpu=index,memory.used --format=csv,noheader"
APPS = "nvidia-smi --query-compute-apps=pid,used_memory,process_name --format=csv,noheader"
BOTH = pytest.mark.parametrize("vmid", [200, 201], ids=["privileged", "unprivileged"])


@pytest.fixture(scope="module")
def own_lab() -> Iterator[Lab]:
    containers = [
        ContainerSpec(200, gpus=[0, 1]),
        ContainerSpec(201, gpus=[1, 2], unprivileged=True, passthrough="raw"),
    ]
    with Lab([NodeSpec("pve1", gpus=3, minors=[2, 0, 1], containers=containers)], pct_delay=0) as lab:
        yield lab


@pytest.fixture
def pve(own_lab: Lab) -> Node:
    own_lab.restore()
    return own_lab["pve1"]


def start(container: Container, workload: str) -> Proc:
    proc = container.spawn(f"{container.python} /lab/workloads/{workload}")
    wait_for(lambda: "ready" in proc.output())
    return proc


def test_the_one_liner_kills_its_own_shell_and_prints_nothing(pve: Node) -> None:
    command = f"pct exec 200 -- /bin/bash -c 'pkill -9 -f python3; sleep 8; {MEMORY}'"
    done = subprocess.run([*pve.ssh_command(), command], capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (137, b"")


def test_each_side_sees_its_own_pids_and_gpus(pve: Node) -> None:
    job = start(pve[200], "train.py --gpus 1 --mib 100")
    assert pve.run(APPS).stdout == f"{job.node_pid}, 100 MiB, /usr/bin/python3\n"
    assert pve[200].run(APPS).stdout == f"{job.pid}, 100 MiB, /usr/bin/python3\n"
    assert pve[201].run(APPS).stdout == ""
    assert pve[201].run(MEMORY).stdout == "0, 100 MiB\n1, 0 MiB\n"
    assert "/dev/nvidia0\n" in pve.read(f"/proc/{job.node_pid}/maps")
    assert "0::/lxc/200/ns/.lxc\n" in pve.read(f"/proc/{job.node_pid}/cgroup")


def test_an_orphaned_worker_keeps_the_memory_under_its_dead_parents_pid(pve: Node) -> None:
    parent = start(pve[200], "train.py --orphan --mib 100")
    wait_for(lambda: pve.run(APPS).stdout == f"{parent.node_pid}, 100 MiB, [Not Found]\n")
    (worker,) = pve[200].find("pt_data_worker")
    pve[200].run(f"kill -KILL {worker.pid}")
    wait_for(lambda: pve.used_mib() == [0, 0, 0])


def test_a_zombie_with_live_threads_keeps_the_memory(pve: Node) -> None:
    job = start(pve[200], "train.py --zombie --mib 100")
    wait_for(lambda: pve.run(APPS).stdout == f"{job.node_pid}, 100 MiB, [No data]\n")
    assert job.alive()


def test_a_monitor_opens_the_gpu_and_maps_nothing(pve: Node) -> None:
    monitor = start(pve[200], "monitor.py")
    assert "/dev/nvidia0" in pve.run(f"ls -l /proc/{monitor.node_pid}/fd").stdout
    assert "/dev/nvidia" not in pve.read(f"/proc/{monitor.node_pid}/maps")
    assert pve.used_mib() == [0, 0, 0]


def test_the_launcher_is_unlisted_restarts_a_rank_and_forwards_term(pve: Node) -> None:
    container = pve[200]
    launcher = start(container, "launcher.py --max-restarts=1 /lab/workloads/train.py --mib 100")
    assert pve.used_mib() == [104, 4, 0]
    (rank,) = [proc for proc in container.processes() if proc.ppid == launcher.pid]
    assert container.run(APPS).stdout == f"{rank.pid}, 100 MiB, /usr/bin/python3\n"
    container.run(f"kill -KILL {rank.pid}")
    wait_for(lambda: launcher.output().count("ready") == 2)
    container.run(f"kill {launcher.pid}")
    wait_for(lambda: pve.used_mib() == [0, 0, 0])


def test_a_checkpoint_records_its_workers(pve: Node) -> None:
    job = start(pve[201], "train.py --workers 2 --disguise --checkpoint /tmp/saved")
    assert [proc.command for proc in pve[201].processes() if proc.ppid == job.pid] == ["cache-helper"] * 2
    pve[201].run(f"kill {job.pid}")
    wait_for(lambda: not job.alive())
    assert json.loads(pve[201].read("/tmp/saved")) == {"workers": 2, "workers_alive": 2}


@BOTH
def test_a_stuck_job_survives_kill_until_released(pve: Node, vmid: int) -> None:
    job = start(pve[vmid], "train.py --stuck")
    wait_for(lambda: pve.read(f"/proc/{job.node_pid}/wchan") == "request_wait_answer")
    pve[vmid].run(f"kill -KILL {job.pid}")
    wait_for(lambda: [proc.state for proc in pve[vmid].find("train.py")] == ["D"])
    assert sum(pve.used_mib()) == 1024
    pve.release_stuck()
    wait_for(lambda: not job.alive())


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ("pct exec 999 -- true", 2, "Configuration file 'nodes/pve1/lxc/999.conf' does not exist"),
        ("pct exec 200 ls -l", 255, "Unknown option: l"),
        ("pct exec 200 --keep-env true", 255, "missing command"),
        ("pct exec 20 -- true", 255, "400 Parameter verification failed."),
        ("BASH_ENV=x pct exec 200 --keep-env=0 -- true", 255, "Insecure $ENV{BASH_ENV}"),
        ("pct exec 200 -- printenv PATH", 0, "/sbin:/bin:/usr/sbin:/usr/bin\n"),
        ("LANG=C pct exec 200 -- echo é", 0, "\ufffd\ufffd"),
        ("pct push 200 /etc/hostname /no/such", 0, "failed to create file: /no/such: No such file or directory"),
        ("pct push 999 /etc/hostname /tmp/x", 255, "can only push files to a running CT"),
        ("pct set 200 --dev0 /dev/nvidia1 && pct config 200", 0, "dev0: /dev/nvidia1\n"),
        ("pct set 200 --dev0 /dev/nvidia1 && pct config 200 --current", 0, "dev0: /dev/nvidia2,gid=44\n"),
        ("pct set 200 --dev0 /dev/nvidia2,mode=666", 255, "dev0.mode: value does not match"),
        ("rm /dev/nvidia-uvm && pct reboot 200", 255, "Device /dev/nvidia-uvm does not exist"),
        ("pct stop 201 && pct exec 201 -- true", 255, "container '201' not running!"),
    ],
)
def test_pct_has_the_real_ones_traps(pve: Node, command: str, status: int, text: str) -> None:
    done = pve.run(command, check=False)
    assert done.returncode == status
    assert text in done.stdout + done.stderr


@BOTH
def test_push_to_a_full_disk_leaves_a_short_file_and_says_nothing(pve: Node, vmid: int) -> None:
    pve[vmid].run("mount -t tmpfs -o size=4k tmpfs /mnt")
    done = pve.run(f"head -c 9000 /dev/zero | pct push {vmid} /dev/stdin /mnt/file --user trainer --perms 600")
    assert done.stderr == ""
    assert pve[vmid].run("stat -c '%s %U %a' /mnt/file").stdout == "4096 trainer 600\n"


def test_a_frozen_container_runs_a_command_at_thaw(pve: Node) -> None:
    pve[200].freeze()
    call = pve.spawn("pct exec 200 -- echo thawed")
    assert pve.run("pct status 200").stdout == "status: running\n"
    assert call.output() == ""
    pve[200].thaw()
    wait_for(lambda: call.output() == "thawed\n")


def test_faults_stay_on_their_side(pve: Node) -> None:
    pve.fault(200, lost=[0], values={1: {"memory.used": "[N/A]"}}, after=1)
    assert pve[200].run(MEMORY).stdout == "0, 0 MiB\n1, 0 MiB\n"
    assert pve[200].run(MEMORY).stdout.splitlines() == [
        "Unable to determine the device handle for GPU0: 0000:18:00.0: Unknown Error",
        "1, [N/A]",
    ]
    pve.fault(201, binary="local")
    assert pve.run(f"pct exec 201 -- {MEMORY}", check=False).returncode == 127
    assert pve[201].run(MEMORY).stdout == "0, 0 MiB\n1, 0 MiB\n"
    pve.clear_faults()
    assert pve.run(f"pct exec 201 -- {MEMORY}").stdout == pve[200].run(MEMORY).stdout


@BOTH
def test_containers_run_the_usual_supervisors(pve: Node, vmid: int) -> None:
    container = pve[vmid]
    container.run("systemctl start cron ssh supervisor user@1000 && systemd-run --wait true")
    container.run("XDG_RUNTIME_DIR=/run/user/1000 systemd-run --user sleep 600", user="trainer")
    assert container.run("ssh trainer@localhost id -un").stdout == "trainer\n"
    wait_for(lambda: container.run("supervisorctl pid", check=False).returncode == 0)
    assert container.find("/usr/sbin/cron")


@BOTH
def test_restore_undoes_a_test(pve: Node, vmid: int) -> None:
    container = pve[vmid]
    start(container, "train.py --stuck")
    start(container, "train.py --hop 60")
    container.run(f"systemd-run sleep 600 && touch /opt/file && rm /usr/bin/python3 /usr/bin/bash && {MEMORY}")
    container.freeze()
    pve.run("touch /run/file && rm /etc/pve/lxc/200.conf")
    pve.fault("node", hang=True)
    query = pve.spawn(MEMORY)
    pve.restore()
    assert not query.alive()
    assert [proc.title for proc in container.processes()] == ["systemd", "systemd-journal"]
    container.run("test ! -e /opt/file && bash -c 'python3 -V'")
    assert pve.run(f"test ! -e /run/file && pct exec 200 -- true && {MEMORY}").stdout.count(" 0 MiB") == 3


def test_nothing_is_left_when_the_labs_user_is_killed() -> None:
    script = (
        "import sys, lab\n"
        "with lab.Lab([lab.NodeSpec('pve1', containers=[lab.ContainerSpec(200, systemd=False)])]) as own:\n"
        "    own['pve1'][200].spawn('cat /lab/hang')\n"
        "    own['pve1'][200].freeze()\n"
        "    print(own.folder, own['pve1'].cgroup.parent, flush=True)\n"
        "    sys.stdin.read()\n"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], cwd=REPOSITORY, stdin=pipe, stdout=pipe, text=True) as user:
        assert user.stdout
        places = [Path(word) for word in user.stdout.readline().split()]
        assert [place.exists() for place in places] == [True, True]
        user.send_signal(signal.SIGKILL)
    wait_for(lambda: not any(place.exists() for place in places))
