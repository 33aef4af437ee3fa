"""Runs a module: reads its options, does its work, and returns one result whatever happens."""

from __future__ import annotations

import faulthandler
import signal
import time
from collections.abc import Callable
from typing import Any

from .._core.deadlines import longest_call
from .._core.failure import GpuOpsError, failure_from
from .._core.mask import mask_result
from .._core.progress import open_progress
from .._core.settings import OPTION_SETS, OPTIONS, option_spec, unknown_name
from .._core.threads import within
from .._core.wire import summarise, unseal
from .._target.node import Node

_BACKSTOP_SECONDS = 10
_TAKEN_BY_ALL = ("env", "command", "extra_args", "check", "smoke")  # ignored by a module that has no use for them


def argument_spec(*option_sets: str, **own: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Builds a module's spec from the sets that its documentation extends, and from options of its own."""
    spec = {option: option_spec(option) for name in ("targets", *option_sets) for option in OPTION_SETS[name]}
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


def run(module: Any, name: str, work: Callable[[Node], None]) -> None:
    """Does the work of the module with this name in its containers, and ends the module with the result."""
    began = time.monotonic()
    # After Ctrl-C or a lost connection, finishing is better than leaving a job half replaced.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, lambda *_arguments: None)
    node, failures = None, []
    try:
        node = opened = Node(_options_of(module), module.check_mode)
        open_progress(opened.options.get("progress"))
        limit = max((longest_call(name, each.settings) for each in node.containers), default=_BACKSTOP_SECONDS)
        # faulthandler ends the module even if a thread never releases the interpreter's lock.
        faulthandler.dump_traceback_later(limit + _BACKSTOP_SECONDS, exit=True)
        within(limit, lambda: work(opened), GpuOpsError("timeout", f"the step did not end within {limit:g} s"))
    except Exception as error:  # even after a bug the node gets its result
        failures.append(failure_from(error).as_result())
    finally:
        if node:
            node.close()
    containers = [container.outcome.as_result() for container in node.containers] if node else []
    result = summarise(mask_result(containers), mask_result(failures))
    answer = {**result, **mask_result(node.facts if node else {}), "seconds": round(time.monotonic() - began, 3)}
    if answer.pop("failed", False):
        module.fail_json(**answer)
    module.exit_json(**answer)
