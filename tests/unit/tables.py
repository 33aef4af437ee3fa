"""Process tables and nvidia-smi output for the tests of the two decisions."""

from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.reading import Expected, assess
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.smi import REQUIRED_FIELDS, Card, parse_gpus
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.verdict import Evidence, judge
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.process import Process

VMID = 200
CARDS = [Card(7 - at, f"0000:{at + 16:02x}:00.0", f"GPU-0000000{at}-aaaa") for at in range(8)]


def process(pid, parent, command, gpus=(), **more):
    """Node PIDs are 1000 above the container's."""
    argv = tuple(command.split())
    known = {"vmid": VMID, "ct_pid": pid, "exe": argv[0].lstrip("-").rpartition("/")[2], "start": pid, **more}
    return Process(pid=1000 + pid, ppid=1000 + parent, argv=argv, minors=frozenset(gpus), **known)


INIT = process(1, 0, "/sbin/init", exe="systemd")


def row(index, memory="0 MiB"):
    return f"{index}, {CARDS[index].uuid}, 0000{CARDS[index].bus.upper()}, {memory}"


def verdict(lines, count, status=0, processes=(), expected=None, **more):
    expected = Expected(CARDS, [card.minor for card in CARDS[:count]])._replace(**expected or {})
    reading = assess(parse_gpus(REQUIRED_FIELDS, status, "\n".join(lines) + "\n"), expected)
    return [each.code for each in judge(Evidence(VMID, reading, processes, **more))]
