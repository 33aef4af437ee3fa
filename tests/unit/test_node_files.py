"""The readers of /proc and of cgroups, on trees that show what the lab's kernel cannot."""

import os

from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.network import pick_address
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.procfs import ProcFs
from ansible_collections.gpuops.proxmox.plugins.module_utils._target.cgroup import Cgroup


def add_process(root, pid):
    folder = root / str(pid)
    folder.mkdir()
    (folder / "stat").write_text(f"{pid} (a) b\n) D 1 7 7 0 -1 0 1 0 0 0 0 0 0 0 20 0 1 0 55 1 1\n")
    zeroes = "".join(f"{key}:\t0\n" for key in ("TracerPid", "Uid", "SigBlk", "SigIgn", "SigCgt"))
    (folder / "status").write_text(f"Name:\ta\n{zeroes}NSpid:\t{pid}\t2\t1\nNSpgid:\t{pid}\t2\t1\n")
    (folder / "cgroup").write_text("1:cpu:/\n0::/lxc/200/ns/docker\n")
    return folder


def test_a_process_whose_memory_map_blocks_does_not_hang_the_scan(tmp_path):
    os.mkfifo(add_process(tmp_path, 7) / "maps")
    (add_process(tmp_path, 8) / "maps").write_text(
        "7f-8f rw-s 0 00:05 9 /dev/nvidia3\n7f-8f rw-s 0 0 9 /dev/nvidiactl\n"
    )

    stuck, other = ProcFs(str(tmp_path)).scan([7, 8, 9])

    assert stuck.opaque and stuck.state == "D"
    assert (other.minors, other.vmid, other.ct_pid, other.nested_pid, other.start) == ({3}, 200, 2, 1, 55)


def test_a_container_at_its_limit_is_recognised_on_a_hybrid_node(tmp_path):
    folder = tmp_path / "unified/lxc/200"
    folder.mkdir(parents=True)
    for name, text in {"pids.current": "512", "pids.max": "max", "memory.current": "9", "memory.max": "99"}.items():
        (folder / name).write_text(f"{text}\n")
    assert Cgroup(200, str(tmp_path)).exhausted() is None

    (folder / "pids.max").write_text("512\n")
    assert Cgroup(200, str(tmp_path)).exhausted() == "it is out of PIDs (512 of 512)"


def test_the_address_on_the_gateways_network_beats_a_docker_bridge():
    routes = [
        "eth0 00000000 010200C0 0003 0 0 0 00000000 0 0 0",
        "docker0 000011AC 00000000 0001 0 0 0 0000FFFF 0 0 0",
        "eth0 000200C0 00000000 0001 0 0 0 00FFFFFF 0 0 0",
    ]
    assert pick_address(["172.17.0.1", "192.0.2.7"], routes) == "192.0.2.7"


def test_a_full_page_cache_is_not_a_lack_of_memory(tmp_path):
    folder = tmp_path / "lxc/200"
    folder.mkdir(parents=True)
    (folder / "memory.current").write_text("9950\n")
    (folder / "memory.max").write_text("10000\n")
    (folder / "memory.stat").write_text("anon 950\nfile 9000\nshmem 0\ninactive_file 6000\nactive_file 3000\n")
    assert Cgroup(200, str(tmp_path)).exhausted() is None

    (folder / "memory.stat").write_text("anon 950\nfile 9000\nshmem 8990\ninactive_file 10\nactive_file 0\n")
    assert Cgroup(200, str(tmp_path)).exhausted() == "it is out of memory (9940 of 10000)"
