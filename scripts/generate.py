"""Writes every file that describes the variables, from plugins/plugin_utils/_settings/variables.py.

With --check it writes nothing, and fails if one of those files is stale.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from plugins.plugin_utils._settings.options import option_docs
from plugins.plugin_utils._settings.playbooks import PLAYBOOKS
from plugins.plugin_utils._settings.variables import GROUPS, VARIABLES, Variable

NOTICE = "Written by scripts/generate.py. Edit plugins/plugin_utils/_settings/variables.py instead."
SHARED_ROLE = "gpu"
PAGE = ROOT / "docs/variables.md"
PAGE_MARK = f"<!-- The rest of this page: {NOTICE} -->"
HEADINGS = {
    "play": "The play",
    "common": "Every step",
    "attach": "Attaching GPUs",
    "reset": "Stopping",
    "verify": "When a GPU counts as free",
    "deploy": "Deploying",
    "job": "The job",
    "watch": "Watching",
    "hold": "Holds",
    "logs": "Logs",
    "exec": "Running one command",
    "wait": "Waiting for a job",
    "fetch": "Fetching results",
}
TYPE_NAMES = {"str": "text", "int": "number", "bool": "true or false", "dict": "mapping", "raw": "text or list"}


class _Dumper(yaml.SafeDumper):
    """Indents lists, as ansible-lint wants them."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: object) -> bool:
        return True


def _as_yaml(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=100)


def _default(declared: Variable) -> object:
    return list(declared.default) if isinstance(declared.default, tuple) else declared.default


def _role_option(declared: Variable) -> dict[str, Any]:
    """Ansible checks a role's variables against this before we see them, so it must admit every form that we do."""
    entry = option_docs(declared.option)
    if entry["type"] in ("list", "dict"):
        entry.pop("elements", None)
        entry["type"] = "raw"
    if declared.default is not None:
        entry["default"] = _default(declared)
    else:  # Ansible would refuse the null that stands for "unset"
        entry.pop("choices", None)
    return entry


def _read_by(role: str) -> list[str]:
    """The variables that a role reads, whichever role describes them."""
    playbook = PLAYBOOKS["variables" if role == SHARED_ROLE else role.removeprefix("gpu_")]
    names = [declared.name for group in ("play", "common", *playbook.reads) for declared in GROUPS[group]]
    return [name for name in (*names, "gpu_job_name") if not name.startswith("gpu_watch_")]


def _role_files(role: Path, roles: list[str]) -> dict[Path, str]:
    """A variable belongs to the role whose name is its longest prefix."""
    homes = {name: max((other for other in roles if name.startswith(f"{other}_")), key=len) for name in VARIABLES}
    own = {name: declared for name, declared in VARIABLES.items() if homes[name] == role.name}
    meta = yaml.safe_load((role / "meta/main.yml").read_text())
    main: dict[str, Any] = {"short_description": meta["galaxy_info"]["description"]}
    if role.name != SHARED_ROLE:
        main["description"] = [
            "The containers come from C(gpu_containers). The role C(gpuops.proxmox.gpu) describes the shared variables."
        ]
    main["options"] = {name: _role_option(declared) for name, declared in own.items()}
    for name in _read_by(role.name):  # Ansible refuses a parameter of a role that its spec does not list
        main["options"].setdefault(
            name, {"description": f"See the role C(gpuops.proxmox.{homes[name]}).", "type": "raw"}
        )
    head = f"---\n# {NOTICE}\n"
    files = {role / "meta/argument_specs.yml": head + _as_yaml({"argument_specs": {"main": main}})}
    if own:
        files[role / "defaults/main.yml"] = head + _as_yaml({name: _default(found) for name, found in own.items()})
    return files


def _type_in_words(declared: Variable) -> str:
    if declared.type.choices:
        return ", ".join(f"`{choice}`" for choice in declared.type.choices)
    if declared.type.is_duration:
        return "duration"
    return TYPE_NAMES.get(declared.type.ansible_type, declared.type.ansible_type)


def _table_row(declared: Variable) -> str:
    default = "" if declared.default in (None, ()) else f"`{yaml.safe_dump(_default(declared)).splitlines()[0]}`"
    cells = [f"`{declared.name}`", _type_in_words(declared), default, declared.text.replace("|", r"\|")]
    return f"| {' | '.join(cells)} |"


def _page() -> str:
    lines = [PAGE.read_text().partition(PAGE_MARK)[0] + PAGE_MARK]
    for group, heading in HEADINGS.items():
        lines += ["", f"## {heading}", "", "| Variable | Type | Default | Meaning |", "|---|---|---|---|"]
        lines += [_table_row(declared) for declared in GROUPS[group]]
    return "\n".join(lines) + "\n"


def generated_files() -> dict[Path, str]:
    """What each generated file should hold."""
    roles = sorted((ROOT / "roles").iterdir())
    files = {PAGE: _page()}
    for role in roles:
        files.update(_role_files(role, [other.name for other in roles]))
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    stale = {path: text for path, text in generated_files().items() if not path.exists() or path.read_text() != text}
    if check and stale:
        names = ", ".join(str(path.relative_to(ROOT)) for path in stale)
        sys.exit(f"Stale: {names}. Run python scripts/generate.py.")
    for path, text in stale.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


if __name__ == "__main__":
    main()
