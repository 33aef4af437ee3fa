"""The edge of every module: options in, one result out, whatever happens in between."""

from __future__ import annotations

import faulthandler
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from .._core.failure import GpuOpsError, failure
from .._core.mask import mask
from .._core.settings import OPTION_OF_VARIABLE, longest_step
from .._core.threads import Task, within
from .._core.wire import summarise, unseal
from .._target.container import Container
from .._target.node import Node

Work = Callable[[Node, Sequence[Container]], None]  # the node, and those of its containers that answer

_BACKSTOP_SECONDS = 10


def _options_of(role: str) -> tuple[str, ...]:
    return tuple(option for variable, option in OPTION_OF_VARIABLE.items() if variable.startswith(f"{role}_"))


LOCKING = ("lock_timeout", "token")
VICTIMS = _options_of("gpu_reset")
VERDICT = _options_of("gpu_verify")
SOURCES = _options_of("gpu_deploy")
JOB = (*_options_of("gpu_job"), "deployment")


def argument_spec(*options: str, **others: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Settings are `raw` because _settings.py parses them, alike for options and per-container overrides."""
    spec: dict[str, dict[str, Any]] = {
        name: {"type": "raw"} for name in ("containers", "only", "devices", "probe_timeout", *options)
    }
    if "token" in spec:
        spec["token"]["no_log"] = False
    return {**spec, "operator": {"type": "str"}, "sealed": {"type": "str", "no_log": True}, **others}


def _connect_and_work(node: Node, load: Callable[[], Work], lock: bool, first: Callable[[Node], bool] | None) -> None:
    if first is None or first(node):
        connecting = Task(lambda: node.connect(lock))
        load()(node, connecting.result())


def run(module: Any, load: Callable[[], Work], lock: bool, first: Callable[[Node], bool] | None = None) -> None:
    """`load` imports the work while pct starts, since the node compiles it anew on every call.

    `first` runs before any container is entered, and says whether to go on.
    """
    began = time.monotonic()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # if SSH drops, finishing beats leaving a job half stopped
    node, failures = None, []
    try:
        node = opened = Node(unseal(module.params), module.check_mode)
        limit = max((longest_step(each.settings) for each in node.containers), default=_BACKSTOP_SECONDS)
        # This one ends the module even when a thread will not let go of the interpreter.
        faulthandler.dump_traceback_later(limit + _BACKSTOP_SECONDS, exit=True)
        late = GpuOpsError("timeout", f"the step did not end within {limit:g} s")
        within(limit, lambda: _connect_and_work(opened, load, lock, first), late)
    except GpuOpsError as error:
        failures.append(error.failure._asdict())
    except Exception as error:  # a bug, but the node still gets its result
        where = traceback.format_tb(error.__traceback__)[-1]
        failures.append(failure("step_failed", mask(f"{error!r} in {where}"))._asdict())
    finally:
        if node:
            node.close()
    result = summarise([each.result() for each in node.containers] if node else [], failures)
    result.update(node.facts if node else {}, seconds=round(time.monotonic() - began, 3))
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)
