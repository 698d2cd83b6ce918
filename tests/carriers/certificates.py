"""A private CA, as a hospital or a consortium would run one."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def issue(folder, address="127.0.0.1"):
    """The files of the CA's certificate, a server's certificate and that server's key."""
    folder.mkdir(exist_ok=True)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca = _certificate("Test CA", ca_key, ca_key, x509.BasicConstraints(True, None), signs)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    serves = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
    server = _certificate("relay", key, ca_key, names, serves)
    pem, paths = serialization.Encoding.PEM, [folder / f"{n}.pem" for n in ("ca", "cert", "key")]
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for path, data in zip(
        paths, (ca.public_bytes(pem), server.public_bytes(pem), secret), strict=True
    ):
        path.write_bytes(data)
    return paths


def _certificate(name, key, ca_key, *extensions):
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        x509.Name.from_rfc4514_string("CN=Test CA"),
        x509.Name.from_rfc4514_string(f"CN={name}"),
        key.public_key(),
        x509.random_serial_number(),
        now - day,
        now + day,
    )
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    ):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(ca_key, hashes.SHA256())
