"""The start of every module. pct takes 0.6 s to load, so it is started before the module's own code is imported."""

from __future__ import annotations

import base64
import gc
import json
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._linux.spawn import end_unused, shell_command, start_early

if TYPE_CHECKING:
    from .._target.node import Node

Work = Callable[["Node"], None]

# The action plugin checks the documented options, and sends the result in `sealed`.
ARGUMENT_SPEC = {"sealed": {"type": "str", "no_log": True}, "operator": {"type": "str"}}


def run(module: Any, import_work: Callable[[], Work]) -> None:
    """Does a module's work in its containers, and ends the module with the result."""
    # After Ctrl-C or a lost connection, finishing is better than leaving a job half replaced.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, lambda *_arguments: None)
    options = {**json.loads(base64.b64decode(module.params["sealed"])), "operator": module.params["operator"]}
    for container in (target["container"] for target in options["targets"] if options["by_pct"]):
        if isinstance(container, int) and container in (options["only"] or [container]):
            start_early(shell_command(container, by_pct=True), container)
    gc.disable()  # importing leaves no garbage, and looking for it takes a tenth of that time
    try:
        from .answer import answer_of

        work = import_work()
        gc.freeze()
        gc.enable()
        answer = answer_of(work, options, module.check_mode)
    finally:
        end_unused()
    if answer.pop("failed", False):
        module.fail_json(**answer)
    module.exit_json(**answer)
