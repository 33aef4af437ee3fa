"""Logging in, and the message for each way that it fails."""

from __future__ import annotations

import socket

import pytest
from cryptography import x509

from lab.api.installed import run_ansible
from lab.api.server import serve

NO_TOKEN = {"token_id": None, "token_secret": None}


def test_a_password_from_the_environment_logs_in_once(inventory, api, cluster):
    assert inventory(env={"PROXMOX_PASSWORD": cluster.password}, **NO_TOKEN).containers["pve2"] == [210]
    assert api.calls.count("/access/ticket") == 1


def test_the_whole_connection_can_come_from_the_environment(inventory, api):
    options = {name: value for name, value in api.inventory_options().items() if name != "plugin"}
    env = {f"PROXMOX_{name.upper()}": f"{value}\r\n" for name, value in options.items()}
    assert inventory(env=env, **dict.fromkeys(options)).containers["pve2"] == [210]


def test_a_secret_can_be_a_template(inventory, cluster):
    secret = inventory.home / "secret"
    secret.write_text(cluster.token_secret + "\n")
    assert inventory(token_secret=f"{{{{ lookup('ansible.builtin.file', '{secret}') }}}}").containers["pve2"] == [210]


def test_a_secret_can_be_a_vault_string(inventory, cluster):
    (inventory.home / "key").write_text("vault key")
    key = "--vault-password-file=key"
    vault = run_ansible(inventory.home, "ansible-vault", "encrypt_string", key, "-n", "password", cluster.password)
    path = inventory.write(**NO_TOKEN)
    path.write_text(path.read_text() + vault.stdout)
    assert inventory.read(key, "-i", path).containers["pve2"] == [210]


def test_a_password_that_looks_like_a_broken_template_is_not_printed(inventory, cluster):
    cluster.password = "lab {{ password ! }}"
    assert "The template in 'password' failed" in inventory("-vvvv", password=cluster.password, **NO_TOKEN).refusal


def test_a_bad_token_is_named_in_spite_of_the_delayed_answer(inventory):
    refusal = inventory("-vvvv", token_secret="stale-secret").refusal
    assert "rejected the token gpuops@pve!inventory" in refusal
    assert "stale-secret" not in refusal


def test_a_bad_password(inventory, api):
    api.refusal_delay = 0
    refusal = inventory("-vvvv", password="stale-password", **NO_TOKEN).refusal
    assert "rejected the user gpuops@pve" in refusal
    assert "stale-password" not in refusal


def test_two_factor_login_needs_a_token(inventory, api, cluster):
    api.two_factor = True
    assert "needs a token instead" in inventory(env={"PROXMOX_PASSWORD": cluster.password}, **NO_TOKEN).refusal


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("VM.Audit", "shows it no guests at all. Grant it VM.Audit"),
        ("Sys.Audit", "(/, Sys.Audit). Grant that privilege to the token"),
        ("Pool.Audit", "grant Pool.Audit on /pool/training"),
    ],
)
def test_a_missing_privilege_is_named(inventory, cluster, missing, message):
    cluster.privileges.remove(missing)
    assert message in inventory(tags=None, pools=["training"]).refusal


def test_a_timeout(inventory, api):
    api.latency = 60
    assert "did not answer /cluster/resources within 0.5 s" in inventory(api_timeout=0.5).refusal


def test_a_closed_port(inventory):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        assert f"Cannot reach {url}" in inventory(url=url).refusal


@pytest.mark.parametrize("body", [b"<html>Log in</html>", b'{"status": "ok"}', b'{"data": null}'])
def test_something_else_answers(inventory, api, body):
    api.impostor = body
    assert "is not what Proxmox sends" in inventory().refusal


@pytest.mark.parametrize("env", [{}, {"PROXMOX_VALIDATE_CERTS": ""}], ids=["default", "empty variable"])
def test_tls_is_verified(inventory, api, env):
    assert "Set 'ca_path'" in inventory(ca_path=None, env=env).refusal
    assert api.calls == []


@pytest.mark.core
def test_another_clusters_authority_is_not_trusted(inventory, cluster):
    with serve(cluster, inventory.path.parent) as other:
        assert "certificate verify failed" in inventory(ca_path=str(other.ca_path)).refusal


@pytest.mark.core
@pytest.mark.parametrize("login", ["token", "password"])
def test_an_authority_without_key_usage_is_accepted_when_it_is_named(inventory, api, cluster, login):
    """Python 3.13, which the newest ansible-core runs on, refuses such a one by default."""
    with pytest.raises(x509.ExtensionNotFound):
        x509.load_pem_x509_certificate(api.ca_path.read_bytes()).extensions.get_extension_for_class(x509.KeyUsage)
    credentials = {"env": {"PROXMOX_PASSWORD": cluster.password}, **NO_TOKEN} if login == "password" else {}
    assert inventory(**credentials).containers["pve2"] == [210]


@pytest.mark.core
def test_the_name_in_the_url_must_be_in_the_certificate(inventory, api):
    assert "mismatch" in inventory(url=api.url.replace("127.0.0.1", "localhost")).refusal
    assert api.calls == []


def test_the_authority_can_come_from_the_usual_variable(inventory, cluster):
    with serve(cluster, inventory.path.parent, key_usage=True) as recent:
        listing = inventory(url=recent.url, ca_path=None, env={"REQUESTS_CA_BUNDLE": str(recent.ca_path)})
    assert listing.containers["pve2"] == [210]


def test_verification_can_be_turned_off(inventory):
    assert inventory(ca_path=None, validate_certs="false").containers["pve2"] == [210]
