"""A throwaway certificate authority for the API stand-in, as every Proxmox cluster has its own."""

from __future__ import annotations

import datetime
import ipaddress
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

AUTHORITY = "Lab cluster CA"


def server_context(ca_path: Path, address: str, key_usage: bool) -> ssl.SSLContext:
    """Write a new authority's certificate to `ca_path`, and return a context that it vouches for at `address`."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    draft = _draft(AUTHORITY, ca_key, ca_key).add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
    if key_usage:
        sign_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        draft = draft.add_extension(sign_certificates, critical=True)
    authority = draft.sign(ca_key, hashes.SHA256())
    certificate = (
        _draft("Lab node", key, ca_key)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    ca_path.write_bytes(authority.public_bytes(pem))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    chain = ca_path.with_suffix(".node")
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    chain.write_bytes(private + certificate.public_bytes(pem))
    context.load_cert_chain(chain)
    chain.unlink()
    return context


def _draft(
    subject: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.timezone.utc)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={AUTHORITY}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=30))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
