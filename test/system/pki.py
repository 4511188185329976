"""Certificates and tokens for tests."""

import secrets
import subprocess

CLIENTS = """
[[client]]
name = "camera"
publish = ["camera/*", "link/a"]
subscribe = ["link/b"]

[[client]]
name = "analysis"
token_file = "analysis.token"
subscribe = ["camera/*"]

[[client]]
name = "monitor"
token_file = "monitor.token"
observe = ["camera/*"]

[[client]]
name = "nobody"
token_file = "nobody.token"
"""


def make(folder, days=90):
    """ca vouches for daemon, camera and unlisted. forged is in camera's name, but vouches for itself."""

    def certificate(file, name, *more):
        request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days {days}"
        subprocess.run(
            [
                *request.split(),
                "-subj",
                f"/CN={name}",
                "-keyout",
                f"{file}.key",
                "-out",
                f"{file}.crt",
                *more,
            ],
            cwd=folder,
            check=True,
            capture_output=True,
        )

    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certificate("ca", "test-ca")
    certificate("daemon", "daemon", *signed, "-addext", "subjectAltName=IP:127.0.0.1,IP:10.77.0.1")
    certificate("camera", "camera", *signed)
    certificate("unlisted", "unlisted", *signed)
    certificate("forged", "camera")
    (folder / "index").touch()
    (folder / "ca.cnf").write_text(
        "[own]\ndatabase=index\nserial=serial\nnew_certs_dir=.\npolicy=any\n[any]\ncommonName=supplied"
    )
    expire = """openssl ca -batch -config ca.cnf -name own -cert ca.crt -keyfile ca.key -md sha256
        -create_serial -ss_cert forged.crt -out expired.crt
        -startdate 20200101000000Z -enddate 20200102000000Z"""
    subprocess.run(expire.split(), cwd=folder, check=True, capture_output=True)
    for name in ("analysis", "monitor", "nobody", "unknown"):
        (folder / f"{name}.token").write_text(secrets.token_hex(32) + "\n")
    (folder / "secure.toml").write_text(
        '[tls]\ncertificate = "daemon.crt"\nkey = "daemon.key"\nclient_ca = "ca.crt"\n' + CLIENTS
    )
    return folder


def flags(folder, client):
    """For the commands, as that client."""
    if (folder / f"{client}.token").exists():
        own = ["--token-file", folder / f"{client}.token"]
    else:
        own = ["--tls-certificate", folder / f"{client}.crt", "--tls-key", folder / f"{client}.key"]
    return ["--tls-ca", folder / "ca.crt", *(own if client else [])]


def variables(folder, client):
    """The same for any program."""
    given = flags(folder, client)
    names = ["FRAMECAST_" + flag[2:].upper().replace("-", "_") for flag in given[::2]]
    return dict(zip(names, map(str, given[1::2]), strict=True))
