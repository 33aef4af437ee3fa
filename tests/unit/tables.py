"""Process tables and nvidia-smi output for the tests of the two decisions."""

import signal
from types import SimpleNamespace

from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import ResetSettings
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.reading import Expected, assess
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.smi import REQUIRED_FIELDS, Card, parse_gpus
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.verdict import Evidence, judge
from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.process import SUSPENDED, Process
from ansible_collections.gpuops.proxmox.plugins.module_utils._stopping.order import Order

VMID = 200
CARDS = [Card(7 - at, f"0000:{at + 16:02x}:00.0", f"GPU-0000000{at}-aaaa") for at in range(8)]


def process(pid, parent, command, gpus=(), **more):
    """Node PIDs are 1000 above the container's."""
    argv = tuple(command.split())
    known = {"vmid": VMID, "ct_pid": pid, "exe": argv[0].lstrip("-").rpartition("/")[2], "start": pid, **more}
    return Process(pid=1000 + pid, ppid=1000 + parent, argv=argv, minors=frozenset(gpus), **known)


INIT = process(1, 0, "/sbin/init", exe="systemd")


def handling(*signals):
    """The mask of a process that has handlers for these signals, or ignores them."""
    return sum(1 << signal.Signals[f"SIG{name}"] - 1 for name in signals)


def links(connected=False):
    """What the system says of processes that share no pipe, and send each other nothing."""
    return SimpleNamespace(connected=lambda *_: connected, channels=lambda _: set(), has_unread=lambda *_: False)


def rounds(victims, connected=False, **settings):
    """Plays a stop in which all that is signalled ends at once. Yields each round's signals, by container PID."""
    return (sent for sent, _within_grace in timed_rounds(victims, connected, **settings))


def timed_rounds(victims, connected=False, **settings):
    """Yields each round's signals, and whether they were sent within the grace."""
    reset = ResetSettings(**settings)
    order, elapsed = Order(reset, links(connected)), 0
    for _round in range(3 * len(victims)):
        moves = order.moves(victims, elapsed)
        frozen = {process.pid for process in moves.suspend if not process.frozen_as}
        sent = {} if frozen else {each.ct_pid: name for name, due in moves.signals.items() for each in due}
        if sent:
            order.has_begun = True
            yield sent, elapsed < reset.grace
        elif not frozen:  # what is left gets most of the grace to exit by itself, and then second by second
            elapsed = max(elapsed + 1, reset.grace - 1)
        victims = [
            victim._replace(process=victim.process._replace(frozen_as=SUSPENDED))
            if victim.process.pid in frozen
            else victim
            for victim in victims
            if victim.process.ct_pid not in sent
        ]


def row(index, memory="0 MiB"):
    return f"{index}, {CARDS[index].uuid}, 0000{CARDS[index].bus.upper()}, {memory}"


def verdict(lines, count, status=0, processes=(), expected=None, **more):
    expected = Expected(CARDS, [card.minor for card in CARDS[:count]])._replace(**expected or {})
    reading = assess(parse_gpus(REQUIRED_FIELDS, status, "\n".join(lines) + "\n"), expected)
    return [each.code for each in judge(Evidence(VMID, reading, processes, **more))]
