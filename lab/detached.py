"""A lab that outlives the command that started it, to play with."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import sys
import traceback
from typing import Any, NoReturn

from . import scene, tools
from .cluster import Lab
from .common import CACHE, LabError, wait_for

INVENTORY = CACHE / "inventory.yml"
RECORD = CACHE / "up.json"  # locked for as long as the process it names lives


def up() -> None:
    """Start the lab in a process of its own, and return once it is ready."""
    tools.require()
    if _is_up():
        raise LabError("a lab is already up: `python -m lab down` removes it")
    hearing, telling = os.pipe()
    if os.fork() == 0:
        _serve(telling)
    os.close(telling)
    with open(hearing) as answer:
        said = answer.read()
    if said != "ready":
        raise LabError(said or "the lab ended while it was starting")


def down() -> bool:
    """Remove the lab. False if there was none."""
    was_up = _is_up()
    if was_up:
        os.kill(_record()["pid"], signal.SIGTERM)
        wait_for(lambda: not _is_up(), 90, "the lab to end")
    INVENTORY.unlink(missing_ok=True)
    return was_up


def ssh_command() -> list[str]:
    """The command that logs in to the running lab's node."""
    return list(_record()["ssh"])


def _record() -> dict[str, Any]:
    if not _is_up():
        raise LabError("no lab is up: `python -m lab up` starts one")
    return dict(json.loads(wait_for(RECORD.read_text, 120, "the lab to finish starting")))


def _is_up() -> bool:
    try:
        with open(RECORD) as record:
            fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _serve(telling: int) -> NoReturn:
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with open(RECORD, "a") as record:
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
            record.truncate(0)
            with Lab([scene.NODE]) as lab:
                node = lab[scene.NODE.name]
                for container in node.containers.values():
                    scene.stuck_run(container)
                lab.write_inventory(INVENTORY, {node.name: {"gpu_containers": list(node.containers)}})
                print(json.dumps({"pid": os.getpid(), "ssh": node.ssh_command()}), file=record, flush=True)
                os.write(telling, b"ready")
                os.close(telling)
                while True:
                    signal.pause()
    except Exception as error:
        os.write(telling, (str(error) if isinstance(error, LabError) else traceback.format_exc()).encode())
    finally:
        os._exit(0)
