"""An HTTPS stand-in for the Proxmox API. It listens on loopback and needs no root."""

from __future__ import annotations

import json
import re
import secrets
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from .cluster import Cluster, Refusal
from .tls import server_context

ADDRESS = "127.0.0.1"
PREFIX = "/api2/json"
PROXY_TIMEOUT = 30


class ApiServer(ThreadingHTTPServer):
    """Answers for one cluster. Tests may change the cluster and the public attributes between runs."""

    request_queue_size = 128

    def __init__(self, cluster: Cluster, folder: Path, latency: float, key_usage: bool) -> None:
        super().__init__((ADDRESS, 0), _Handler)
        self.cluster = cluster
        self.url = f"https://{ADDRESS}:{self.server_port}"
        self.ca_path = folder / "pve-root-ca.pem"
        self.latency = latency
        self.refusal_delay = 3.0
        # Sent with status 200 in place of every answer, as by a proxy's login page.
        self.impostor: bytes | None = None
        self.two_factor = False
        self.calls: list[str] = []
        self.peak_concurrency = 0
        self.ticket = f"PVE:{cluster.user}:{secrets.token_hex()}"
        self.closing = threading.Event()
        self._active = 0
        self._lock = threading.Lock()
        self._tls = server_context(self.ca_path, ADDRESS, key_usage)

    def inventory_options(self) -> dict[str, Any]:
        """The options with which the inventory plugin logs in here."""
        return {
            "plugin": "gpuops.proxmox.proxmox",
            "url": self.url,
            "user": self.cluster.user,
            "token_id": self.cluster.token_id,
            "token_secret": self.cluster.token_secret,
            "ca_path": str(self.ca_path),
        }

    def finish_request(self, request: Any, client_address: Any) -> None:
        # In the connection's own thread, so that handshakes overlap. Clients may distrust us or give up waiting.
        with suppress(ssl.SSLError, ConnectionError), self._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    @contextmanager
    def counted(self, path: str) -> Iterator[None]:
        """Record a call, and how many overlap."""
        with self._lock:
            self.calls.append(path)
            self._active += 1
            self.peak_concurrency = max(self.peak_concurrency, self._active)
        try:
            yield
        finally:
            with self._lock:
                self._active -= 1


@contextmanager
def serve(cluster: Cluster, folder: Path, latency: float = 0.0, key_usage: bool = False) -> Iterator[ApiServer]:
    """Serve `cluster`, taking `latency` seconds for each call. The CA's certificate is written to `folder`.

    Only a cluster made with pve-cluster 9.1.2 or later has `key_usage` in its CA.
    """
    with ApiServer(cluster, folder, latency, key_usage) as server:
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02})
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    server: ApiServer
    protocol_version = "HTTP/1.1"
    # Headers and body are written apart, and Nagle's algorithm would add 40 ms to each call.
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        path = url.path.removeprefix(PREFIX)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, reason = 200, "OK"
        with self.server.counted(path):
            self.server.closing.wait(self.server.latency)
            try:
                data = self._answer(path, dict(parse_qsl(url.query or form)))
                body = self.server.impostor or json.dumps({"data": data}).encode()
            except Refusal as refusal:
                status, reason, body = refusal.status, refusal.reason, self._refuse(refusal)
        self.send_response(status, reason)
        self.send_header("Content-Type", "application/json;charset=UTF-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Calls are kept in `ApiServer.calls` instead."""

    def _answer(self, path: str, parameters: dict[str, str]) -> Any:
        cluster = self.server.cluster
        if (self.command, path) == ("POST", "/access/ticket"):
            if (parameters.get("username"), parameters.get("password")) != (cluster.user, cluster.password):
                raise Refusal(401, "Authentication failed!")
            login = {"username": cluster.user, "ticket": self.server.ticket, "CSRFPreventionToken": "lab"}
            return {**login, "ticket": "PVE:!tfa!challenge", "NeedTFA": 1} if self.server.two_factor else login
        self._authenticate()
        if self.command != "GET":
            raise Refusal(501, f"Method '{self.command} {path}' not implemented")
        if (match := re.match(r"/nodes/([^/]+)/", path)) and cluster.node(match[1]).hangs:
            self.server.closing.wait(PROXY_TIMEOUT)
            raise Refusal(596, "Connection timed out")
        return cluster.get(path, parameters)

    def _authenticate(self) -> None:
        cluster = self.server.cluster
        if token := self.headers.get("Authorization"):
            if token != f"PVEAPIToken={cluster.user}!{cluster.token_id}={cluster.token_secret}":
                raise Refusal(401, "Authentication failed!")
        elif unquote(self.headers.get("Cookie", "")) != f"PVEAuthCookie={self.server.ticket}":
            raise Refusal(401, "No ticket")

    def _refuse(self, refusal: Refusal) -> bytes:
        if refusal.status == 401:
            self.server.closing.wait(self.server.refusal_delay)
            return b""
        errors = {"errors": refusal.errors} if refusal.errors else {}
        return json.dumps({"data": None, "message": f"{refusal.reason}\n", **errors}).encode()
