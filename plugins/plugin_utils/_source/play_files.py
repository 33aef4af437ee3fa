"""Finds the files that Ansible reads for a play. They hold the keys to the nodes, so they are never shipped."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ansible import constants
from ansible.errors import AnsibleError

from ...module_utils._core.failure import GpuOpsError
from .._settings import command_line
from .._settings.host import Variables

_OWN_FOLDERS = tuple(f"{Path(__file__).resolve().parents[3] / name}/" for name in ("roles", "playbooks"))
_YAML = (".yml", ".yaml", ".json")
_IN_A_FOLDER = ("", ".ini", ".toml", *_YAML)  # with -i . the folder also holds the code
_MOST_BYTES = 4 << 20
_KEY_OPTIONS = ("private_key_file", "ssh_private_key_file")
_SSH_OPTIONS = ("ssh_args", "ssh_common_args", "ssh_extra_args", "scp_extra_args", "sftp_extra_args")
_FILE_OF_SSH = re.compile(r"""(?<![\w-])(?:-i|-F|(?i:IdentityFile))[\s=]*(?:"([^"]+)"|'([^']+)'|([^\s"']+))""")
_IDENTITY = re.compile(r'(?im)^[ \t]*IdentityFile[ \t=]+"?([^"\r\n]+)')
_LOOKUP = re.compile(
    r"""\b(?:lookup|query|q)\(\W{1,9}(?:ansible\.builtin\.)?(?:file|password|unvault|ini|csvfile|template)\W*?,([^)]*)"""
)
_INCLUDES = ("vars_files", "include_vars", "include_tasks", "import_tasks", "import_playbook")


class PlayFiles(NamedTuple):
    """Real paths on the controller. A folder stands for all that is in it."""

    paths: list[str]
    output_folders: list[str]  # where reports and results go. Before 2.0.0, these were left out whole


def _text(variables: Variables, name: str) -> str:
    with suppress(GpuOpsError):  # a host whose variables cannot be read fails by itself, if it takes part
        return str(variables.get(name) or "")
    return ""


def _keys(option: Callable[[str], str]) -> Iterator[str]:
    yield from map(option, _KEY_OPTIONS)
    yield from ("".join(found) for name in _SSH_OPTIONS for found in _FILE_OF_SSH.findall(option(name)))


def keys_of_inventory(task_vars: Mapping[str, Any]) -> list[str]:
    """The SSH keys of every host, also outside -l: one node's key must not reach another either."""

    def of_host(name: str) -> Iterator[str]:
        host = Variables.of_host(task_vars, name)
        return _keys(lambda option: _text(host, f"ansible_{option}"))

    return sorted({key for name in task_vars.get("groups", {}).get("all", ()) for key in of_host(name)})


def _values(data: Any) -> Iterator[str]:
    """The file names in the value of an include."""
    if isinstance(data, Mapping):
        data = [data.get(key) for key in ("file", "dir", "_raw_params")]
    if isinstance(data, str):
        yield data
    elif isinstance(data, list):
        yield from (name for each in data for name in _values(each))


def _included(data: Any) -> Iterator[str]:
    """The names of the files that a list of plays or tasks includes."""
    for item in data if isinstance(data, list) else ():
        for key, value in item.items() if isinstance(item, Mapping) else ():
            yield from _values(value) if str(key).rpartition(".")[2] in _INCLUDES else _included(value)


class _Search:
    """Starts from the files that Ansible was given, and follows what they name."""

    def __init__(self, task_vars: Mapping[str, Any], loader: Any, templar: Any) -> None:
        self._loader = loader
        self._template = templar.template
        self._variables = Variables(task_vars, templar)
        self._host = task_vars["inventory_hostname"]
        self._hosts = task_vars.get("groups", {}).get("all", ())
        given = [*task_vars.get("ansible_inventory_sources", ()), *constants.DEFAULT_HOST_LIST]
        self.inventories = [os.path.abspath(path) for path in given if os.path.exists(path)]
        self.playbooks = [os.path.abspath(path) for path in command_line.arguments().get("args", ())]
        self.homes = [task_vars.get("playbook_dir", ""), *map(os.path.dirname, [*self.playbooks, *self.inventories])]
        self.found: set[str] = set()

    def add(self, paths: Iterable[str | None]) -> None:
        """Notes each path that exists, where it leads, and the files that it names."""
        for given in filter(None, paths):
            folder, name = os.path.split(os.path.abspath(os.path.expanduser(given)))
            path = os.path.join(os.path.realpath(folder), name)
            if path in self.found or path.startswith(_OWN_FOLDERS) or not os.path.exists(path):
                continue
            self.found.add(path)
            with suppress(OSError):  # what cannot be read cannot be shipped either
                if os.path.islink(path):
                    self.add([os.path.realpath(path)])
                elif os.path.isdir(path):
                    inner = glob.glob(f"{glob.escape(path)}/*")
                    self.add(each for each in inner if os.path.islink(each) or Path(each).suffix in _IN_A_FOLDER)
                elif os.path.isfile(path) and os.path.getsize(path) <= _MOST_BYTES:
                    self._follow(path)

    def _follow(self, path: str) -> None:
        text, folder = Path(path).read_text(errors="replace"), os.path.dirname(path)
        with suppress(AnsibleError, ValueError):
            if path.endswith(_YAML):
                for name in _included(self._loader.load_from_file(path)):
                    self.add(self._located(each, folder, os.path.exists) for each in self._evaluated(name))
        with suppress(AnsibleError, ValueError):
            if text.startswith("$ANSIBLE_VAULT"):
                text = str(self._loader.load_from_file(path))
        self.add(key.strip() for key in _IDENTITY.findall(text))
        self.follow_lookups(text, folder)

    def follow_lookups(self, text: str, folder: str) -> None:
        """Notes the files that lookups name, in quotes or by a variable."""
        for arguments in _LOOKUP.findall(text):
            quoted = [each for each in re.split(r"""\\?['"]""", arguments)[1:] if each.strip(" ,+~/")]
            names = [*quoted, *(word.removeprefix("file=") for each in quoted for word in each.split())]
            names.append(_text(self._variables, arguments.strip()))
            self.add(self._located(name, folder, os.path.isfile) for name in names if name)

    def _evaluated(self, name: str) -> list[str]:
        with suppress(AnsibleError):  # Ansible too passes over a name that it cannot evaluate
            own = re.sub(r"^(?:file|dir)=(\S+).*", r"\1", str(self._template(name)))
            others = self._hosts if "inventory_hostname" in name else ()
            return [own, *(own.replace(self._host, other) for other in others)] if own else []
        return []

    def _located(self, name: str, folder: str, fits: Callable[[str], bool]) -> str | None:
        """Finds a name as Ansible would. One with a leading slash may be the end of `playbook_dir + '/name'`."""
        places = (
            os.path.join(top, below, form)
            for form in (os.path.expanduser(name), name.lstrip("/"))
            for top in (folder, os.path.dirname(folder) if folder.endswith("/tasks") else folder, *self.homes, "")
            for below in ("vars", "files", "")
        )
        return next(filter(fits, places), None)


def play_files(
    task_vars: Mapping[str, Any], loader: Any, templar: Any, connection: Any, known: Iterable[str]
) -> PlayFiles:
    """Lists a play's inventories, playbooks, variables, passwords, keys and output. `known` are more such paths."""
    search, variables = _Search(task_vars, loader, templar), Variables(task_vars, templar)

    def of_connection(option: str) -> str:
        with suppress(AnsibleError, KeyError):  # not every kind of connection has it
            return str(connection.get_option(option) or "")
        return ""

    # The loader remembers what it has read so far: imported playbooks, and the tasks and variables of roles.
    search.add([*map(str, loader._FILE_CACHE), *search.inventories, *search.playbooks, *known])
    homes = [*search.homes, *search.inventories]
    search.add(os.path.join(home, name) for home in homes if home for name in ("group_vars", "host_vars"))
    search.add([*command_line.named_files(), *_keys(of_connection)])
    search.follow_lookups(" ".join(command_line.arguments().get("extra_vars", ())), "")

    def real(path: str) -> str:
        return os.path.realpath(os.path.expanduser(path))

    # A folder that an earlier release saved to has no mark.
    dests = [_text(variables, "gpu_fetch_dest") or "results", _text(variables, "gpu_logs_dest")]
    hosts = task_vars.get("groups", {}).get("all", ())
    of_nodes = [os.path.join(real(dest), host) for dest in dests if dest for host in hosts]
    saved = [path for folder in of_nodes for path in glob.glob(f"{glob.escape(folder)}/[1-9][0-9][0-9]*/")]
    state = _text(variables, "gpu_watch_state_file")
    saved += [state, f"{state}.lock"] if state else []
    saved += filter(None, [constants.DEFAULT_LOG_PATH, constants.CACHE_PLUGIN_CONNECTION])
    reports = _text(variables, "gpu_report_dir")
    return PlayFiles(sorted({*search.found, *map(real, saved)}), [*of_nodes, *([real(reports)] if reports else [])])
