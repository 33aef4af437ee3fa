"""Shows the log's lines as the node sends them."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._calls.streaming import Messages, StreamingAction


class ActionModule(StreamingAction):
    module = "pct_wait"
    playbook = "wait"
    option_sets = ("job_name", "wait", "watch")

    def carry_out(self) -> dict[str, Any]:
        return self.call_streaming(self._show)

    def _show(self, messages: Messages) -> None:
        for message, _data in messages:
            for line in message["lines"]:
                self.show_progress(line)
