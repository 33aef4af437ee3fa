# GNU General Public License v3.0+ (see LICENSE)

"""Documents the modules' options from their declarations. Each set of options is the fragment of that name."""

from __future__ import annotations

import json

from ..plugin_utils._settings.options import OPTION_SETS, option_docs


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  sealed:
    description: Set by the action plugin, which moves the other options into it to hide them. Do not set it.
    type: str
  settings:
    description: For the roles of this collection. What M(gpuops.proxmox.gpu_settings) has made of the variables.
    type: dict
    version_added: 2.0.0
notes:
  - Runs on the Proxmox node, as root. One call handles all of the node's containers in parallel.
  - Each option that is about one container can be overridden in that container's mapping, by option or variable name.
  - A list may also be given as one item, or as comma-separated text.
requirements:
  - Python 3.9 or later on the node
attributes:
  diff_mode:
    description: Returns no diff.
    support: none
"""


for _name, _options in OPTION_SETS.items():
    _documented = {"options": {option: option_docs(option) for option in _options}}
    setattr(ModuleDocFragment, _name.upper(), json.dumps(_documented))  # JSON is YAML
