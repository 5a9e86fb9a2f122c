"""A certificate for 127.0.0.1, from an authority of the tests' own."""

import ssl
from types import SimpleNamespace

import trustme


def make_certificates(directory):
    """The files `ca`, `cert` and `key`, and a context each for a `server` and a `client`."""
    authority = trustme.CA()
    issued, server = authority.issue_cert("127.0.0.1"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issued.configure_cert(server)
    files = {"ca": authority.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
    for name, blob in files.items():
        blob.write_to_path(directory / name)
    client = ssl.create_default_context(cafile=directory / "ca")
    return SimpleNamespace(server=server, client=client, **{name: str(directory / name) for name in files})
