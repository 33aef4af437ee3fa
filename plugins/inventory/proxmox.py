# Copyright (c) The gpuops.proxmox developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
name: proxmox
short_description: Proxmox nodes and their GPU containers, from the cluster's API
version_added: 1.0.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Builds the group C(gpu-nodes) from the nodes that hold a container that opted in, by tag or by pool.
  - Each node gets C(gpu_containers) (a list of VMIDs), C(ansible_host), C(proxmox_node), and C(proxmox_gpus) (for
    each VMID, the N of each C(/dev/nvidiaN) that its config names, or null where only the node can tell).
  - An offline node, a stopped container and a container without a GPU stay in, with a warning, so that runs fail on
    them. Templates and virtual machines are left out.
  - The file's name must end in C(gpuops.yml) or C(proxmox.yml) (or C(.yaml)).
  - O(url), O(user), O(password), O(token_id), O(token_secret) and O(ca_path) may be templates or vault strings.
requirements:
  - proxmoxer >= 2.0
  - requests >= 2.28
extends_documentation_fragment:
  - ansible.builtin.constructed
  - ansible.builtin.inventory_cache
options:
  plugin:
    description: Marks the file as this plugin's.
    type: str
    required: true
    choices: [gpuops.proxmox.proxmox]
  url:
    description: Any node of the cluster, such as V(https://pve1.example:8006). Required. The port defaults to 8006.
    type: str
    env:
      - name: PROXMOX_URL
  user:
    description: The user with its realm, such as V(gpuops@pve). Required.
    type: str
    env:
      - name: PROXMOX_USER
  token_id:
    description: The bare name of an API token of O(user).
    type: str
    env:
      - name: PROXMOX_TOKEN_ID
  token_secret:
    description: The secret of O(token_id).
    type: str
    env:
      - name: PROXMOX_TOKEN_SECRET
  password:
    description: The password of O(user). Used only when no token is set. A two-factor login is not supported.
    type: str
    env:
      - name: PROXMOX_PASSWORD
  validate_certs:
    description: Whether to verify the node's TLS certificate.
    type: bool
    default: true
    env:
      - name: PROXMOX_VALIDATE_CERTS
  ca_path:
    description:
      - The certificate authority to trust, usually a copy of the cluster's C(/etc/pve/pve-root-ca.pem).
      - A relative path starts at the inventory file's folder.
    type: str
    env:
      - name: PROXMOX_CA_PATH
  api_timeout:
    description: Seconds to wait for each answer. Proxmox takes 3 seconds to reject a bad token.
    type: float
    default: 5
    env:
      - name: PROXMOX_API_TIMEOUT
  facts_concurrency:
    description: How many container configs are read at once, from 1 to 64.
    type: int
    default: 16
  tags:
    description: A container with any of these tags opts in. Case is ignored. O(tags) or O(pools) is required.
    type: list
    elements: str
    default: []
  pools:
    description: A container in any of these pools opts in. Needs the privilege C(Pool.Audit) on C(/pool/<name>).
    type: list
    elements: str
    default: []
  exclude:
    description: Kinds of container to leave out although they opted in. Run with C(-v) to list them.
    type: list
    elements: str
    default: []
    choices:
      stopped: Those that the cluster lists as stopped. That list can be ten seconds old, or as old as the cache.
      no_gpu: Those whose config was read and passes no NVIDIA GPU through, not even by a hook or an include.
  group:
    description: The group that the nodes join.
    type: str
    default: gpu-nodes
  want_facts:
    description: Whether to set C(proxmox_containers), a list with each container's VMID, name, status, tags and pool.
    type: bool
    default: false
  want_proxmox_nodes_ansible_host:
    description:
      - Whether to set C(ansible_host) to the node's cluster address. Needs the privilege C(Sys.Audit) on C(/).
      - An address that an earlier inventory source gave the node is kept.
    type: bool
    default: true
notes:
  - An O(compose) entry whose name starts with C(gpu_) fails on an error whatever O(strict) says, because it may be what
    protects a process.
  - An option in the file outranks its environment variable. An unknown option is refused.
"""

EXAMPLES = r"""
---
# cluster.gpuops.yml, with the secret in PROXMOX_TOKEN_SECRET
plugin: gpuops.proxmox.proxmox
url: https://pve1.example:8006
user: gpuops@pve
token_id: inventory
ca_path: pve-root-ca.pem
tags: [gpuops]
compose:
  ansible_user: "'root'"

---
# A pool that also holds containers without a GPU, and a group of nodes for each tag
plugin: gpuops.proxmox.proxmox
url: https://pve1.example:8006
user: gpuops@pve
password: "{{ lookup('ansible.builtin.file', '~/.config/pve-password') }}"
pools: [training]
exclude: [no_gpu]
want_facts: true
keyed_groups:
  - key: proxmox_containers | map(attribute='tags') | flatten | unique
    prefix: tag
"""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError, AnsibleParserError
from ansible.inventory.group import Group
from ansible.plugins.inventory import BaseInventoryPlugin, Cacheable, Constructable

from ..plugin_utils._inventory.api import Api
from ..plugin_utils._inventory.cluster import ClusterState, Guest, InventoryError, OptIn, Selection, select
from ..plugin_utils._inventory.fetching import read_cluster
from ..plugin_utils._inventory.options import ApiAccess, parse_connection, parse_opt_in, refuse_unknown

SUFFIXES = ("gpuops.yml", "gpuops.yaml", "proxmox.yml", "proxmox.yaml")
TEMPLATED = ("url", "user", "password", "token_id", "token_secret", "ca_path")
FACTS = ("vmid", "name", "status", "tags", "pool")


class InventoryModule(BaseInventoryPlugin, Constructable, Cacheable):
    """Adds the nodes that hold a container which opted in."""

    NAME = "gpuops.proxmox.proxmox"

    def verify_file(self, path: str) -> bool:
        """Whether the file's name marks it as this plugin's."""
        return path.endswith(SUFFIXES) and bool(super().verify_file(path))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        """Reads the cluster that the file names, and adds its nodes to the inventory."""
        super().parse(inventory, loader, path, cache=cache)
        config = self._read_config_data(path)
        try:
            options = self._resolve_options(config)
            opt_in = parse_opt_in(options["tags"], options["pools"])
            connection = parse_connection(options, os.path.dirname(path))
            state = self._cluster_state(connection, opt_in, path, cache)
            self._populate(select(state, opt_in, options["exclude"] or ()), state.addresses)
        except InventoryError as error:
            raise AnsibleParserError(str(error)) from None

    def _resolve_options(self, config: Mapping[str, Any]) -> dict[str, Any]:
        options: dict[str, Any] = self.get_options()
        refuse_unknown(config, options)
        # Ansible reads a typo or an empty variable as false, which would turn TLS verification off unasked.
        options["validate_certs"] = config.get("validate_certs", os.environ.get("PROXMOX_VALIDATE_CERTS"))
        for name in TEMPLATED:
            # Only plain text from the file is a template: a secret from a vault or the environment may hold braces.
            if isinstance(config.get(name), str):
                try:
                    options[name] = self.templar.template(config[name])
                except AnsibleError:
                    raise InventoryError(
                        f"The template in '{name}' failed; the cause is not shown, as it may quote a secret. "
                        "Check its syntax and its lookups, or give the value through the environment."
                    ) from None
        return options

    def _cluster_state(self, connection: ApiAccess, opt_in: OptIn, path: str, may_reuse: bool) -> ClusterState:
        want_addresses = self.get_option("want_proxmox_nodes_ansible_host")
        if not self.get_option("cache"):
            return read_cluster(Api(connection), opt_in, want_addresses)
        # The same file can name another cluster through the environment, or be edited to opt others in.
        question = repr((connection.url, connection.identity, opt_in, want_addresses))
        key = f"{self.get_cache_key(path)}_{hashlib.sha256(question.encode()).hexdigest()[:16]}"
        cached = self.cache.get(key) if may_reuse else None
        if cached:
            return ClusterState.from_plain(cached)
        state = read_cluster(Api(connection), opt_in, want_addresses)
        self.cache[key] = state.to_plain()
        return state

    def _populate(self, selection: Selection, addresses: Mapping[str, str]) -> None:
        for node in selection.nodes:
            if node in self.inventory.hosts and "gpu_containers" in self.inventory.hosts[node].vars:
                raise InventoryError(
                    f"Another inventory source has already set gpu_containers for {node}, and one list would hide the "
                    "other. Keep one source for each node; run clusters whose nodes share names with separate -i."
                )
        for warning in selection.warnings:
            self.display.warning(warning)
        if selection.left_out:
            self.display.v(f"Opted in, but left out: {', '.join(selection.left_out)}")

        group = self._add_group(self.get_option("group"))
        # Ansible keeps the hosts of a source that failed, so a node whose overrides are wrong must not be added.
        variables = {node: self._variables(node, guests, addresses) for node, guests in selection.nodes.items()}
        for node, values in variables.items():
            self.inventory.add_host(node, group=group)
            for name, value in values.items():
                self.inventory.set_variable(node, name, value)
        strict = self.get_option("strict")
        for node, values in variables.items():
            self._add_host_to_composed_groups(self.get_option("groups"), values, node, strict=strict)
            self._add_host_to_keyed_groups(self.get_option("keyed_groups"), values, node, strict=strict)

    def _add_group(self, name: str) -> str:
        # By default Ansible warns about a hyphen and then keeps it, and a collection cannot ship the setting
        # that turns the warning off. Naming the group after it is made gives the same group without the noise.
        if name and name not in self.inventory.groups and constants.TRANSFORM_INVALID_GROUP_CHARS == "never":
            group = Group("unnamed")
            group.name = name
            self.inventory.groups[name] = group
        return str(self.inventory.add_group(name))

    def _variables(self, node: str, guests: list[Guest], addresses: Mapping[str, str]) -> dict[str, Any]:
        earlier = self.inventory.hosts[node].vars if node in self.inventory.hosts else {}
        values: dict[str, Any] = {
            "gpu_containers": [guest.vmid for guest in guests],
            "proxmox_node": node,
            "proxmox_gpus": {str(guest.vmid): guest.gpus for guest in guests},
        }
        if self.get_option("want_facts"):
            values["proxmox_containers"] = [{name: getattr(guest, name) for name in FACTS} for guest in guests]
        if node in addresses and "ansible_host" not in earlier:
            values["ansible_host"] = addresses[node]
        known = {**earlier, **values, "inventory_hostname": node}
        for name, expression in (self.get_option("compose") or {}).items():
            try:
                values[name] = self._compose(expression, known)
            except AnsibleError as error:
                if self.get_option("strict") or name.startswith("gpu_"):
                    raise InventoryError(f"Cannot compose {name} for {node}: {error} Fix it in 'compose'.") from None
        return values
