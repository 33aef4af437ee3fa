"""Does a module's work within its deadline, and gives one masked result whatever happens."""

from __future__ import annotations

import faulthandler
import time
from collections.abc import Callable, Mapping
from typing import Any

from .._core.failure import GpuOpsError, failure_from
from .._core.mask import mask_result
from .._core.progress import open_progress
from .._core.threads import within
from .._core.wire import summarise
from .._target.container import Container
from .._target.named_job import recorded_names
from .._target.node import Node

_BACKSTOP_SECONDS = 10


def _list_jobs(node: Node) -> None:
    """Lists the recorded jobs, for the controller to match a glob against."""
    node.each(Container.connect)
    for container, names in node.each(recorded_names, node.healthy()).items():
        container.outcome.facts["job_names"] = names


def answer_of(work: Callable[[Node], None], options: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    """Returns what the module answers."""
    work = _list_jobs if options.get("lists_jobs") else work
    began, limit = time.monotonic(), options["seconds"]
    node, failures = None, []
    # faulthandler ends the module even if a thread never releases the interpreter's lock.
    faulthandler.dump_traceback_later(limit + _BACKSTOP_SECONDS, exit=True)
    try:
        node = opened = Node(options, check_mode)
        open_progress(options["progress"])
        within(limit, lambda: work(opened), GpuOpsError("timeout", f"the step did not end within {limit:g} s"))
    except Exception as error:  # even after a bug the node gets its result
        failures.append(failure_from(error).as_result())
    finally:
        if node:
            node.close()
    containers = [container.outcome.as_result() for container in node.containers] if node else []
    result = summarise(mask_result(containers), mask_result(failures))
    return {**result, **mask_result(node.facts if node else {}), "seconds": round(time.monotonic() - began, 3)}
