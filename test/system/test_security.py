"""TLS, certificates, tokens and rights, as the commands and a generated client meet them."""

import json
import re
import signal
import sys

import pki
import pytest
from testbed import CONTROL, ROOT, start_daemon, wait_until

OPEN = {"stream": "camera/a", "member": {"id": 7, "name": "cam"}, "description": {"frameBytes": 8}}


@pytest.fixture
def secured(bare_host, keys):
    bare_host.control = "127.0.0.1:7461"
    bare_host.daemon = start_daemon(bare_host, bare_host.control, "--config", keys / "secure.toml")
    yield bare_host
    secrets = [file.read_text().strip() for file in keys.glob("*.token")]
    secrets += [file.read_text().splitlines()[1] for file in keys.glob("*.key")]
    for log in [*bare_host.folder.glob("*.err"), *bare_host.folder.glob("*.out")]:
        assert not [secret for secret in secrets if secret in log.read_text()], log


@pytest.fixture
def ask(secured, keys, rpc):
    return lambda client, call, request=None: (
        rpc(secured, call, request, *pki.flags(keys, client)).succeed().json()
    )


def test_a_generated_client_lists_and_watches(secured, keys, rpc, ask, inputs):
    watch = rpc(secured, "Watch", {"stream": "camera/a"}, *pki.flags(keys, "monitor"))
    wait_until(lambda: watch.out, "the first view")
    assert watch.json() == {"stream": {"name": "camera/a"}}
    camera = ["--name", "cam", "--loop", 0, "--rate", 50, *pki.flags(keys, "camera")]
    publisher = secured.start("framecast", "pub", "camera/a", inputs("1KiB"), *camera)
    wait_until(lambda: "endpoints" in watch.out, "the publisher")
    (stream,) = ask("monitor", "List")["streams"]
    assert stream["description"]["shape"] == ["1024"]
    assert [member["name"] for member in stream["publishers"]] == ["cam"]
    publisher.signal(signal.SIGKILL)
    wait_until(lambda: watch.json() == {"stream": {"name": "camera/a"}}, "its end")
    assert "ticket" not in watch.out + json.dumps(stream)


def test_the_manuals_client_lists_more_than_grpc_takes_by_default(secured, keys, stubs, tmp_path):
    description = {"frameBytes": 8, "attributes": {"notes": "x" * 60_000}}
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grpc.md").read_text(), re.DOTALL)
    (tmp_path / "client.py").write_text(
        f"""import sys, grpc, control_pb2, control_pb2_grpc
from google.protobuf.json_format import ParseDict
ca, key, chain, token = (open(name, "rb").read() for name in sys.argv[1:])
token = token.decode().strip()
camera = grpc.secure_channel("{secured.control}", grpc.ssl_channel_credentials(ca, key, chain))
for number in range(1, 81):
    request = dict(stream=f"camera/{{number}}", member=dict(id=number), description={description})
    control_pb2_grpc.ControlStub(camera).Open(ParseDict(request, control_pb2.OpenRequest()))
{code.replace("10.0.0.1:7461", secured.control).split("for view")[0]}"""
    )
    files = " ".join(str(keys / name) for name in ("ca.crt", "camera.key", "camera.crt", "monitor.token"))
    job = secured.script(
        f"{sys.executable} client.py {files}", tmp_path, PYTHONPATH=stubs, no_proxy="*", no_grpc_proxy="*"
    )
    assert len(job.succeed().out) > 4 << 20


@pytest.mark.parametrize(
    "client", ["", "unknown", "unlisted"], ids=["none", "wrong-token", "unlisted-certificate"]
)
def test_every_call_is_refused_without_credentials(secured, keys, rpc, client):
    requests = {
        "List": {},
        "Watch": {"stream": "camera/a"},
        "Open": OPEN,
        "Join": {"stream": "camera/a", "member": {"id": 8}},
        "Leave": {"member": 7},
        "Attend": {"member": 7},
        "Report": {},
    }
    jobs = [rpc(secured, call, request, *pki.flags(keys, client)) for call, request in requests.items()]
    assert {job.succeed().json()["error"] for job in jobs} == {"UNAUTHENTICATED"}
    assert "refused" in secured.daemon.err


def test_a_forged_certificate_or_no_tls_gets_no_answer(secured, rpc, ask):
    assert ask("forged", "List")["error"] == "UNAVAILABLE"
    assert rpc(secured, "List").succeed().json()["error"] == "UNAVAILABLE"


def test_each_call_needs_its_right(ask):
    join = {"stream": "camera/a", "member": {"id": 8}}
    for client, call, request in [
        ("nobody", "List", {}),
        ("nobody", "Watch", {"stream": "camera/a"}),
        ("monitor", "Watch", {"stream": "link/a"}),
        ("monitor", "List", {"stream": "link/a"}),
        ("monitor", "Join", join),
        ("camera", "Join", join),
        ("analysis", "Open", OPEN),
        ("camera", "Open", {**OPEN, "stream": "scan"}),
        ("camera", "Join", {**join, "stream": "link/a:link/b"}),
    ]:
        assert ask(client, call, request)["error"] == "PERMISSION_DENIED", (client, call)
    assert "grant" in ask("camera", "Open", {**OPEN, "stream": "link/a:link/b"})


def test_a_client_sees_only_its_streams_and_cannot_remove_anothers_member(secured, keys, ask, inputs):
    for stream in ("camera/a", "link/a"):
        secured.start(
            "framecast", "pub", stream, inputs("1KiB"), "--loop", 0, "--rate", 50, *pki.flags(keys, "camera")
        )
    wait_until(lambda: len(secured.streams(*pki.flags(keys, "camera"))) == 2, "both streams")
    (stream,) = ask("analysis", "List")["streams"]
    member = stream["publishers"][0]["id"]
    assert ask("analysis", "Leave", {"member": member}) == {}
    assert ask("analysis", "Report", {"members": {member: {"frames": 1}}}) == {"unknown": [member]}
    assert "left" not in secured.daemon.err
    assert ask("camera", "Leave", {"member": member}) == {}
    assert 'of client "camera", left' in secured.daemon.err


def test_frames_cross_between_hosts_under_tls(make_network, keys, inputs):
    network = make_network(2)
    network.daemon.signal(signal.SIGTERM)
    network.daemon.succeed()
    first, second = network.hosts
    start_daemon(first, CONTROL, "--config", keys / "secure.toml")
    second.environment = {
        "FRAMECAST_TLS_CA": str(keys / "ca.crt"),
        "FRAMECAST_TOKEN": (keys / "analysis.token").read_text(),
    }
    subscriber = second.start("framecast", "sub", "camera/a", "--out", network.file("out.npy"), "--json")
    first.start(
        "framecast", "pub", "camera/a", inputs("1KiB"), "--wait-for", 1, *pki.flags(keys, "camera")
    ).succeed()
    assert subscriber.succeed().json()["transport"] == "udp"
    assert network.file("out.npy").read_bytes() == inputs("1KiB").read_bytes()

    del second.environment["FRAMECAST_TLS_CA"]
    second.start("framecast", "ls").fail_with("without TLS", "FRAMECAST_TLS_CA")


def test_the_commands_say_what_they_lack(secured, keys, inputs):
    def ls(*arguments):
        return secured.start("framecast", "ls", *arguments)

    cases = [
        (ls(), "if it uses TLS, set FRAMECAST_TLS_CA"),
        (ls(*pki.flags(keys, "")), "needs credentials"),
        (ls(*pki.flags(keys, "unknown")), "does not know this token"),
        (ls(*pki.flags(keys, "unlisted")), 'the certificate\'s name, "unlisted"'),
        (ls(*pki.flags(keys, "forged")), "tls.client_ca"),
        (ls("--tls-ca", keys / "forged.crt"), "come from FRAMECAST_TLS_CA"),
        (ls("--tls-ca", keys / "ca.crt", "--control", "localhost:7461"), "name that host"),
        (ls("--tls-ca", keys / "ca.key"), "is not a certificate"),
        (ls("--tls-ca", keys / "ca.crt", "--tls-key", keys / "camera.key"), "needs all of"),
        (
            ls(
                "--tls-ca",
                keys / "ca.crt",
                "--tls-certificate",
                keys / "camera.crt",
                "--tls-key",
                keys / "daemon.key",
            ),
            "not the key of",
        ),
        (ls("--token-file", keys / "camera.key"), "must be one word"),
        (
            secured.start("framecast", "sub", "scan", *pki.flags(keys, "analysis")),
            "may not subscribe to scan",
        ),
        (
            secured.start("framecast", "pub", "camera/a", inputs("1KiB"), *pki.flags(keys, "analysis")),
            "may not publish",
        ),
    ]
    for job, cause in cases:
        job.fail_with(cause)


def test_python_takes_credentials_and_raises_denied(secured, keys):
    script = f"""
import framecast, pathlib
keys = pathlib.Path({str(keys)!r})
own = dict(tls_certificate=keys / "camera.crt", tls_key=keys / "camera.key")
camera = framecast.connect(tls_ca=keys / "ca.crt", **own)
reader = framecast.connect(tls_ca=keys / "ca.crt", token=(keys / "analysis.token").read_text())
publisher, subscriber = camera.publisher("camera/a", frame_bytes=5), reader.subscriber("camera/a")
publisher.publish(b"hello")
print(bytes(next(iter(subscriber))))
try:
    reader.channel("link/b", "link/a")
except framecast.Denied as error:
    print(isinstance(error, PermissionError), error)
"""
    lines = secured.start(sys.executable, "-c", script).succeed().out.splitlines()
    assert lines[0] == "b'hello'"
    assert lines[1].startswith('True client "analysis" may not use the channel')


def test_health_and_reflection_need_no_credentials(ask):
    assert ask("", "health") == {"status": "SERVING"}
    assert {"Open", "Join", "Watch", "List"} <= set(ask("", "reflect"))
