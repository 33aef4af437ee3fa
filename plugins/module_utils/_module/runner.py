"""The edge of every module: options in, one result out, whatever happens in between."""

from __future__ import annotations

import faulthandler
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

from .bytecode import keep_bytecode

keep_bytecode()  # before the imports that it is to speed up

from .._core.failure import GpuOpsError, failure_from
from .._core.progress import open_progress
from .._core.settings import OPTION_SETS, OPTIONS, longest_step, option_spec, unknown_name
from .._core.threads import Task, within
from .._core.wire import summarise, unseal
from .._target.container import Container
from .._target.node import Node

Work = Callable[[Node, Sequence[Container]], None]  # the node, and those of its containers that answer

_BACKSTOP_SECONDS = 10
_TAKEN_BY_ALL = ("env", "command", "extra_args", "check", "smoke")  # where they mean nothing, they are ignored


def argument_spec(*option_sets: str, **own: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Builds a module's spec from the sets that its documentation extends, and from options of its own."""
    spec = {option: option_spec(option) for name in ("containers", *option_sets) for option in OPTION_SETS[name]}
    if "token" in spec:
        spec["token"]["no_log"] = False
    return {**spec, "sealed": {"type": "str", "no_log": True}, **own}


def _options_of(module: Any) -> dict[str, Any]:
    """Unseals the options. Ansible cannot check sealed ones, so one of another module is refused here."""
    options = unseal(module.params)
    for name in options:
        if name in OPTIONS and name not in module.params and name not in _TAKEN_BY_ALL:
            raise unknown_name("option of this module:", name, module.params)
    return options


def _connect_and_work(node: Node, load: Callable[[], Work], lock: bool, first: Callable[[Node], bool] | None) -> None:
    if first is None or first(node):
        connecting = Task(lambda: node.connect(lock))
        load()(node, connecting.result())


def run(module: Any, load: Callable[[], Work], lock: bool, first: Callable[[Node], bool] | None = None) -> None:
    """Does a module's work in its containers, and ends the module with the result.

    `load` imports the work, which is done while pct starts.
    `first` runs before any container is entered, and says whether to go on.
    """
    began = time.monotonic()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # if SSH drops, finishing beats leaving a job half stopped
    node, failures = None, []
    try:
        node = opened = Node(_options_of(module), module.check_mode)
        open_progress(opened.options.get("progress"))
        limit = max((longest_step(each.settings) for each in node.containers), default=_BACKSTOP_SECONDS)
        # This one ends the module even when a thread will not let go of the interpreter.
        faulthandler.dump_traceback_later(limit + _BACKSTOP_SECONDS, exit=True)
        late = GpuOpsError("timeout", f"the step did not end within {limit:g} s")
        within(limit, lambda: _connect_and_work(opened, load, lock, first), late)
    except Exception as error:  # even after a bug the node gets its result
        failures.append(failure_from(error).as_result())
    finally:
        if node:
            node.close()
    result = summarise([container.outcome.as_result() for container in node.containers] if node else [], failures)
    facts = node.facts if node else {}
    answer = {**result, **facts, "seconds": round(time.monotonic() - began, 3)}
    if answer.pop("failed", False):
        module.fail_json(**answer)
    module.exit_json(**answer)
