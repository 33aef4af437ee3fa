import time

from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.kernel_log import read_kernel_log

OOM = "oom-kill:constraint=CONSTRAINT_{},nodemask=(null),mems_allowed=0,{},task_memcg={},task={},pid=77,uid=100000"


def kernel_log(tmp_path, *lines):
    """Each line is a priority, an age in seconds and a text."""
    records = [
        f"{priority},{number},{int((time.monotonic() - age) * 1e6)},-;{text}\n SUBSYSTEM=pci\n"
        for number, (priority, age, text) in enumerate(lines)
    ]
    (tmp_path / "kmsg").write_text("".join(records))
    return str(tmp_path / "kmsg")


def test_only_the_kernels_own_recent_xid_lines_count(tmp_path):
    path = kernel_log(
        tmp_path,
        (4, 8, "NVRM: Xid (PCI:0000:18:00): 13, pid=5, name=python3, Graphics Exception"),
        (4, 1, "NVRM: Xid (PCI:0000:3B:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."),
        (4, 1, "NVRM: Xid (PCI:0000:19:00 GPU-I:05): 94, Contained: SM (0x1)"),
        (12, 1, "NVRM: Xid (PCI:0000:18:00): 48, written by a program"),
    )

    fallen, contained = read_kernel_log(time.time() - 5, path).xids

    assert (fallen.number, contained.number) == (79, 94)
    assert fallen.is_about("0000:3b:00.0") and not fallen.is_about("0000:18:00.0")


def test_an_oom_kill_names_its_container_and_whose_memory_ran_out(tmp_path):
    path = kernel_log(
        tmp_path,
        (6, 0, OOM.format("MEMCG", "oom_memcg=/lxc/200", "/lxc/200/ns/system.slice/a.service", "pt_main, 2")),
        (6, 0, OOM.format("NONE", "global_oom", "/lxc/2001/ns/.lxc", "python3")),
        (6, 0, OOM.format("NONE", "global_oom", "/qemu.slice/100.scope", "kvm")),
    )

    kills = read_kernel_log(0, path).oom_kills

    assert [(kill.vmid, kill.title, kill.at_limit) for kill in kills] == [
        (200, "pt_main, 2", True),
        (2001, "python3", False),
        (None, "kvm", False),
    ]


def test_a_log_that_cannot_be_read_says_why(tmp_path):
    assert "No such file" in read_kernel_log(0, str(tmp_path / "none")).unreadable
