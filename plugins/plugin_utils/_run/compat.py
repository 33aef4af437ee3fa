"""All that the controller needs from Ansible beyond the API for action plugins. A new ansible-core may break it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.plugins.loader import action_loader, filter_loader
from ansible.utils.helpers import pct_to_int


def temporary_folder(name: str) -> str:
    """A path that only this user can reach, and that goes when ansible-playbook ends."""
    return os.path.join(constants.DEFAULT_LOCAL_TMP, f"gpuops-{name}")


def task_id(task: Any) -> str:
    """Identifies a task. It is the same on all hosts."""
    return str(task._uuid)


def play_id(task: Any) -> str:
    """Identifies a task's play. It is the same in all batches."""
    return str(task.get_play()._uuid)


def strategy_of(task: Any) -> str:
    """The name of the strategy that runs a task."""
    return str(task.get_play().strategy)


def batch_size(batch: int | str, hosts: int) -> int:
    """How many of so many hosts `serial` puts in one batch."""
    return int(pct_to_int(batch, hosts))


def command_line() -> Mapping[str, Any]:
    """The parsed arguments of ansible-playbook."""
    arguments: Mapping[str, Any] = context.CLIARGS
    return arguments


def has_filter(name: str) -> bool:
    """Whether a Jinja filter can be loaded."""
    try:
        return bool(filter_loader.get(name))
    except (AnsibleError, KeyError):  # which one depends on the version of Ansible
        return False


def action_for(caller: Any, module: str, options: Mapping[str, Any], check_mode: bool) -> Any:
    """Makes another module's action plugin, to run on the caller's connection as if it were the caller's task."""
    task = caller._task.copy(exclude_parent=True, exclude_tasks=True)
    task._parent = caller._task._parent
    task.action, task.args, task.check_mode = module, dict(options), check_mode
    return action_loader.get(
        module,
        task=task,
        connection=caller._connection,
        play_context=caller._play_context,
        loader=caller._loader,
        templar=caller._templar,
        shared_loader_obj=caller._shared_loader_obj,
    )
