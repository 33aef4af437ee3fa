# Copyright (c) The gpuops.proxmox developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Calls the Proxmox API through proxmoxer, and turns each way it fails into a message of its own."""

from __future__ import annotations

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ansible.module_utils.basic import missing_required_lib

from .cluster import InventoryError
from .options import ApiAccess

MISSING_LIBRARY = None
try:
    # requests comes first: without it, proxmoxer ends the process instead of raising.
    import requests
    from proxmoxer import ProxmoxAPI, ResourceException
    from proxmoxer.backends.https import ProxmoxHTTPAuthBase
    from urllib3.util.ssl_ import create_urllib3_context
except ImportError as error:
    MISSING_LIBRARY = error.name

# Proxmox holds back its answer to bad credentials for this many seconds.
REFUSAL_DELAY = 3


class NoAnswer(InventoryError):
    """The node is down or hangs, so further calls to it would only wait again."""


def _adapter(connection: ApiAccess) -> Any:
    """The part of requests that opens connections, set up for this cluster."""
    settings: dict[str, Any] = {}
    if isinstance(connection.verify, str):
        # A cluster made before pve-cluster 9.1.2 has a CA without keyUsage, which Python 3.13's strict mode refuses.
        # Without that mode the chain, the dates and the host name are still verified.
        settings["ssl_context"] = create_urllib3_context()
        settings["ssl_context"].verify_flags &= ~ssl.VERIFY_X509_STRICT

    class Adapter(requests.adapters.HTTPAdapter):
        def init_poolmanager(self, *arguments: Any, **keywords: Any) -> None:
            super().init_poolmanager(*arguments, **(keywords | settings))

        def proxy_manager_for(self, *arguments: Any, **keywords: Any) -> Any:
            return super().proxy_manager_for(*arguments, **(keywords | settings))

    return Adapter(pool_maxsize=connection.concurrency)


class Api:
    """Reads from a cluster with one login. Threads may share it."""

    def __init__(self, connection: ApiAccess) -> None:
        if MISSING_LIBRARY:
            raise InventoryError(missing_required_lib(MISSING_LIBRARY))
        self.connection = connection
        # Given a password, proxmoxer would log in at once and past its own session. With a token it sends nothing yet.
        self._client = ProxmoxAPI(
            connection.host,
            port=connection.port,
            user=connection.user,
            token_name=connection.token_id or "",
            token_value=connection.secret if connection.token_id else "",
        )
        # proxmoxer has no option for anything that is set on the session.
        session = self._client._store["session"]
        if not connection.token_id:
            session.auth = ProxmoxHTTPAuthBase()
        self._set_up(session)
        if not connection.token_id:
            self._log_in(session)

    def _set_up(self, session: Any) -> None:
        session.mount("https://", _adapter(self.connection))
        # Read the proxy and CA variables once: searching the environment for each call nearly doubles its cost.
        found = session.merge_environment_settings(self.connection.url, {}, None, self.connection.verify, None)
        session.proxies.update(found["proxies"])
        session.auth.verify_ssl, session.auth.timeout = found["verify"], self.connection.timeout
        session.trust_env = False

    def _log_in(self, session: Any) -> None:
        """Exchanges the password for the cookie that later calls carry."""
        path = "/access/ticket"
        form = {"username": self.connection.user, "password": self.connection.secret}
        with self._explained(path):
            answer = session.request("POST", f"{self.connection.url}/api2/json{path}", data=form, allow_redirects=False)
            if answer.status_code != 200:
                raise self._http_error(path, answer.status_code, self._printable(answer.reason))
            login = answer.json()["data"]
            if "NeedTFA" in login:
                raise self._refused()
            session.cookies.set("PVEAuthCookie", login["ticket"])

    def get(self, path: str, **parameters: object) -> Any:
        """The data that the API returns for a path."""
        with self._explained(path):
            return self._client.get(path.lstrip("/"), **parameters)

    def unexpected(self, path: str) -> InventoryError:
        """The error for an answer that has another shape than the documented one."""
        return InventoryError(
            f"The answer from {self.connection.url} to {path} is not what Proxmox sends. "
            "Check that 'url' names a node's API port (usually 8006), with no login page in front of it."
        )

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        """Turns a failed call into an InventoryError. The cause is dropped: Ansible would print it, unmasked."""
        try:
            yield
        except ResourceException as error:
            raise self._http_error(path, error.status_code, self._printable(error.content)) from None
        except (KeyError, TypeError, requests.JSONDecodeError):
            raise self.unexpected(path) from None
        except OSError as error:
            raise self._network_error(path, error) from None

    def _refused(self) -> InventoryError:
        fix = (
            "Check 'user', 'token_id' and 'token_secret', and that the token has not expired."
            if self.connection.token_id
            else "Check 'user' and 'password'. An account with two-factor login needs a token instead."
        )
        return InventoryError(f"{self.connection.url} rejected {self.connection.identity}. {fix}")

    def _http_error(self, path: str, status: int, reason: str) -> InventoryError:
        if status == 401:
            return self._refused()
        seen = f"{self.connection.url} answered {path} with {status} {reason}."
        if status == 403:
            fix = f"Grant that privilege to {self.connection.identity}"
            if path == "/cluster/status":
                fix += ", or set 'want_proxmox_nodes_ansible_host: false' to reach the nodes by name"
            return InventoryError(f"{seen} {fix}.")
        if status in (595, 596):
            return NoAnswer(f"{seen} Check that the node is up and that pveproxy runs on it.")
        return InventoryError(f"{seen} Try again; if it persists, see 'journalctl -u pveproxy' on that node.")

    def _network_error(self, path: str, error: OSError) -> InventoryError:
        url, timeout = self.connection.url, self.connection.timeout
        root: BaseException = error
        while root.__context__:
            root = root.__context__
        if isinstance(error, requests.Timeout) or isinstance(root, TimeoutError):
            hint = f" Bad credentials look the same, as Proxmox takes {REFUSAL_DELAY} s to reject them."
            return NoAnswer(
                f"{url} did not answer {path} within {timeout:g} s. Check that the node is up, or raise 'api_timeout'."
                + (hint if timeout <= REFUSAL_DELAY and not path.startswith("/nodes/") else "")
            )
        if isinstance(error, requests.exceptions.SSLError):
            return InventoryError(
                f"TLS to {url} failed: {self._printable(root)}. Set 'ca_path' to a copy of the cluster's "
                "/etc/pve/pve-root-ca.pem, and use a name in 'url' that the node's certificate holds."
            )
        return InventoryError(
            f"Cannot reach {url}: {self._printable(root)}. Check 'url', or point it at another node of the cluster."
        )

    def _printable(self, value: object) -> str:
        text = str(value).replace(self.connection.secret, "********")
        return re.sub(r"[^ -~]", "?", text)[:300].rstrip(".")
