"""A federation's keys: one authority, which signs a certificate for each node and is then thrown away."""

import datetime
import os
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import quote, unquote

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from firma_net.errors import InputError

AUTHORITY = "authority.pem"
VALID_DAYS = 730
_NODE_URI = "urn:firma-net:node:"


def file_name(node: str) -> str:
    """A node's name as part of a file's, whatever characters it holds."""
    return f"node-{quote(node, safe='')}"


def open_private(path: Path, mode: str) -> IO[bytes]:
    """A file that this creates is for its owner alone, from its first byte."""
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def make_keys(folder: Path, names: Sequence[str]) -> None:
    """Write `authority.pem`, and for each node a file with its key and its certificate."""
    write_keys(folder, issue_keys(names))


def write_keys(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        with open_private(folder / name, "xb") as file:
            file.write(content)


def issue_keys(names: Sequence[str]) -> dict[str, bytes]:
    """The content of each file, by its name."""
    signer = ec.generate_private_key(ec.SECP256R1())
    issuer = _subject("firma-net federation")
    now = datetime.datetime.now(datetime.UTC)

    def certify(subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: Any) -> bytes:
        # From yesterday on, since the sites' clocks differ.
        span = now - datetime.timedelta(days=1), now + datetime.timedelta(days=VALID_DAYS)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), *span
        )
        for extension in (
            x509.BasicConstraints(ca=key is signer, path_length=0 if key is signer else None),
            x509.KeyUsage(True, False, False, False, False, key is signer, False, False, False),
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
            *extensions,
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)

    files = {AUTHORITY: certify(issuer, signer)}
    uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    for name in names:
        key = ec.generate_private_key(ec.SECP256R1())
        identity = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(_NODE_URI + quote(name))])
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        files[f"{file_name(name)}.pem"] = secret + certify(_subject("firma-net node"), key, identity, uses)
    return files


def _subject(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def named_in(certificate: x509.Certificate) -> str | None:
    """The node that a certificate stands for."""
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            for uri in extension.value.get_values_for_type(x509.UniformResourceIdentifier):
                if uri.startswith(_NODE_URI):
                    return unquote(uri.removeprefix(_NODE_URI))
    return None


@dataclass(frozen=True)
class Credentials:
    """TLS 1.3 in which both ends must show a certificate of this federation's authority, and of no other."""

    calling: ssl.SSLContext
    answering: ssl.SSLContext

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        own = folder / f"{file_name(name)}.pem"
        calling, answering = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        answering.num_tickets = 0
        try:
            certificate = x509.load_pem_x509_certificate(own.read_bytes())
            authority = x509.load_pem_x509_certificate((folder / AUTHORITY).read_bytes())
            for context in (calling, answering):
                context.minimum_version = ssl.TLSVersion.TLSv1_3
                context.check_hostname = False  # a peer is a node's name, wherever it runs
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(cadata=authority.public_bytes(Encoding.DER))
                context.load_cert_chain(own)
        except (OSError, ValueError) as error:
            raise InputError(
                f"node {name} needs {own.name} and {AUTHORITY} from `firma-net keys` in {folder}: {error}"
            ) from None
        if own.stat().st_mode & 0o077:
            raise InputError(f"{own} holds a private key, and others can read it; use chmod 600")
        if named_in(certificate) != name:
            raise InputError(f"{own} is the key of node {named_in(certificate)}, not of node {name}")
        if certificate.not_valid_after_utc < datetime.datetime.now(datetime.UTC):
            raise InputError(f"{own} has expired; make new keys with `firma-net keys`")
        return cls(calling, answering)
