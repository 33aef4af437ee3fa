# Copyright (c) The gpuops.proxmox developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Checks the inventory plugin's options before anything is sent.

No message quotes a value that could be, or could have been pasted together with, a secret.
"""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ansible.module_utils.parsing.convert_bool import boolean

from .cluster import InventoryError, OptIn

DEFAULT_PORT = 8006
MAX_CONCURRENCY = 64


@dataclass(frozen=True)
class ApiAccess:
    """Where the API is, and how to log in to it."""

    host: str
    port: int
    user: str
    token_id: str | None
    secret: str = field(repr=False)
    # False, True for the usual authorities, or the path of a CA.
    verify: bool | str
    timeout: float
    concurrency: int

    @property
    def url(self) -> str:
        """The API's address, without a path."""
        return f"https://{self.host}:{self.port}"

    @property
    def identity(self) -> str:
        """Who logs in, as a message names them."""
        return f"the token {self.user}!{self.token_id}" if self.token_id else f"the user {self.user}"


def refuse_unknown(given: Iterable[object], known: Collection[str]) -> None:
    """Raises for a misspelt option, which Ansible itself would ignore."""
    for key in map(str, given):
        if key not in known:
            # A missing space makes "password:secret" a key.
            name = re.split(r"[^\w-]", key)[0]
            close = difflib.get_close_matches(name, known, n=1)
            fix = f"Did you mean '{close[0]}'?" if close else "See: ansible-doc -t inventory gpuops.proxmox.proxmox"
            raise InventoryError(f"Unknown option '{name}'. {fix}")


def parse_opt_in(tags: Iterable[object] | None, pools: Iterable[object] | None) -> OptIn:
    """Checks the tags and pools. At least one is required."""
    opt_in = OptIn([tag.lower() for tag in _names("tags", tags)], _names("pools", pools))
    if not opt_in.tags and not opt_in.pools:
        raise InventoryError(
            "Neither 'tags' nor 'pools' is set, and having a GPU is not consent to be reset. "
            "Tag the containers that may be reset, and name that tag, as in 'tags: [gpuops]'."
        )
    return opt_in


def parse_connection(options: Mapping[str, Any], folder: str) -> ApiAccess:
    """Checks the options that lead to the API. A relative `ca_path` starts at `folder`."""
    host, port = _endpoint(_text(options["url"]))
    user = _text(options["user"])
    if not re.fullmatch(r"[^\s:/!]+@[\w.-]+", user):
        raise InventoryError("Set 'user' (or PROXMOX_USER) to a name with its realm and no token, such as gpuops@pve.")
    token_id, secret = _credentials(options)
    timeout, concurrency = options["api_timeout"], options["facts_concurrency"]
    if timeout is None or timeout <= 0:
        raise InventoryError(f"'api_timeout' is {timeout}. Set it to a number of seconds above 0.")
    if concurrency is None or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InventoryError(f"'facts_concurrency' is {concurrency}. Set it between 1 and {MAX_CONCURRENCY}.")
    return ApiAccess(host, port, user, token_id, secret, _verify(options, folder), timeout, concurrency)


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def _names(option: str, values: Iterable[object] | None) -> list[str]:
    names = []
    for value in values or ():
        # YAML reads a bare yes or 1.10 as something whose spelling is lost.
        if isinstance(value, bool) or not isinstance(value, (str, int)):
            raise InventoryError(f"'{option}' holds {value!r}, which is not a name. Write a list of names in quotes.")
        names += re.findall(r"[^;,\s]+", str(value))
    return names


def _endpoint(url: str) -> tuple[str, int]:
    fix = "Set 'url' (or PROXMOX_URL) to any node of the cluster, such as https://pve1.example:8006."
    if not url:
        raise InventoryError(f"'url' is not set. {fix}")
    try:
        parts = urlsplit(url if "://" in url else f"https://{url}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or not re.fullmatch(r"[\w.:-]+", host):
        raise InventoryError(f"'url' has no valid host and port. {fix}")
    if parts.scheme != "https":
        raise InventoryError(f"'url' must start with https://, since credentials are sent to it. {fix}")
    if parts.username is not None:
        raise InventoryError("'url' holds credentials. Move them to 'user' and 'password'.")
    if parts.path.rstrip("/") not in ("", "/api2/json"):
        raise InventoryError(f"'url' must have no path. {fix}")
    return f"[{host}]" if ":" in host else host, port or DEFAULT_PORT


def _credentials(options: Mapping[str, Any]) -> tuple[str | None, str]:
    token_id, secret = _text(options["token_id"]), _text(options["token_secret"])
    if not token_id and not secret:
        if not options["password"]:
            raise InventoryError(
                "No credentials. Set 'token_id' and 'token_secret', or 'password' "
                "(or PROXMOX_TOKEN_ID and PROXMOX_TOKEN_SECRET, or PROXMOX_PASSWORD)."
            )
        # A file or a vault usually ends in a line break; a password may well end in a space.
        return None, str(options["password"]).rstrip("\r\n")
    if not re.fullmatch(r"[\w.-]+", token_id, re.ASCII):
        raise InventoryError(
            "Set 'token_id' (or PROXMOX_TOKEN_ID) to the token's bare name: 'inventory' for gpuops@pve!inventory."
        )
    if not secret:
        raise InventoryError("'token_id' is set, but its secret is empty. Set 'token_secret' or PROXMOX_TOKEN_SECRET.")
    if not re.fullmatch(r"[!-~]+", secret):
        raise InventoryError("'token_secret' holds spaces or characters that no token has. Paste the secret alone.")
    return token_id, secret


def _verify(options: Mapping[str, Any], folder: str) -> bool | str:
    try:
        validate = boolean(_text(options["validate_certs"]) or True, strict=True)
    except TypeError:
        raise InventoryError("'validate_certs' (or PROXMOX_VALIDATE_CERTS) must be true or false.") from None
    if not validate or not _text(options["ca_path"]):
        return bool(validate)
    path = os.path.join(folder, os.path.expanduser(_text(options["ca_path"])))
    if not os.access(path, os.R_OK):
        raise InventoryError(f"'ca_path' {path} cannot be read. Copy /etc/pve/pve-root-ca.pem there from a node.")
    return path
