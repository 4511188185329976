"""What someone on the network can see or do, where the daemon has TLS, and how rights change."""

import base64
import json
import re
import shutil
import signal
import sys
import time

import pki
import pytest
from actors import film, watch
from test_etcd import ADDRESSES, Site
from testbed import CONTROL, start_daemon, wait_until

STREAM = "camera/a"
METRICS = "http://127.0.0.1:9461/metrics"
# A new key has 2 s of notice, and the old one is accepted for 2 s more.
KEY_CHANGE = 4.5
READER = '[[client]]\nname = "reader"\ntoken_file = "reader.token"\nsubscribe = ["camera/*", "link/a"]\n'
READER += 'publish = ["link/b"]\n'


class Secured:
    """Hosts under a daemon that has TLS, with keys and settings of their own."""

    def __init__(self, network, keys):
        self.network, self.hosts = network, network.hosts
        self.keys = own_keys(keys, network.switch.folder)
        self.config = self.keys / "secure.toml"
        self.restart()

    def restart(self, *flags):
        self.network.daemon.signal(signal.SIGTERM)
        self.network.daemon.succeed()
        settings = ["--config", self.config, "--metrics", "127.0.0.1:9461", *flags]
        self.daemon = self.network.daemon = start_daemon(self.hosts[0], CONTROL, *settings)

    def host(self, number, client):
        self.hosts[number].environment = pki.variables(self.keys, client)
        return self.hosts[number]

    def film(self, **options):
        return film(self.host(0, "camera"), stream=STREAM, **options).await_lines("ready")

    def watch(self, number, client="reader", **options):
        return watch(self.host(number, client), stream=STREAM, **options).await_frames()

    def key(self):
        return await_grant(self.rpc, self.hosts[0], self.keys)["keyId"]


def own_keys(keys, folder):
    own = shutil.copytree(keys, folder / "keys")
    (own / "reader.token").write_text("r" * 32)
    (own / "secure.toml").write_text((own / "secure.toml").read_text() + READER)
    return own


def await_grant(rpc, host, keys, address=None):
    """As a client with the right gets it. There is none between a change of rights and the new key."""
    request, grants = {"stream": STREAM, "member": {"id": 8}}, {}

    def ask():
        answer = rpc(host, "Join", request, *pki.flags(keys, "reader"), address=address).succeed().json()
        grants.update(answer.get("grants", {}))
        return grants

    wait_until(ask, "a grant")
    return next(iter(grants.values()))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def take_right_of_analysis(config):
    edit(config, 'analysis.token"\nsubscribe', 'analysis.token"\nobserve')


def without_loss(viewer):
    viewer.await_frames(100)
    return not viewer.lines("lost") and len(viewer.lines("first of")) == 1


@pytest.fixture
def secured(make_network, keys, rpc):
    made = Secured(make_network(3), keys)
    made.rpc = rpc
    return made


def capture(network):
    file = network.file("traffic.pcap")
    job = network.switch.start("tcpdump", "-i", "port1", "-Z", "root", "-U", "--immediate-mode", "-w", file)
    wait_until(lambda: "listening" in job.err, "tcpdump")

    def stop():
        time.sleep(0.3)
        job.signal(signal.SIGINT)
        job.succeed()
        return file.read_bytes()

    return stop


SENDER = """
import framecast, sys
client = framecast.connect()
with client.publisher("camera/a", frame_bytes=20_000, control_bytes=32, transport=sys.argv[1]) as publisher:
    publisher.wait_for(1, 60)
    publisher.mark("remark", {"patient": "a secret marker"})
    for size in (1, 1000):
        publisher.publish(b"a secret payload" * size, control=b"a secret control")
    with client.channel("link/a", "link/b") as channel:
        channel.send(b"a secret message")
"""
RECEIVER = """
import framecast
client = framecast.connect()
subscriber = client.subscriber("camera/a", name="a secret name")
print(client.channel("link/b", "link/a").receive(60).nbytes, [len(bytes(frame)) for frame in subscriber])
print(subscriber.path().sealed)
"""


@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize("sealed", [True, False], ids=["sealed", "clear"])
def test_the_network_shows_nothing_unless_the_stream_is_named_as_clear(secured, transport, sealed):
    if not sealed:
        secured.restart("--tls-clear-streams", "camera/*,link/*")
    stop = capture(secured.network)
    receiver = secured.host(1, "reader").start(sys.executable, "-c", RECEIVER)
    secured.host(0, "camera").start(sys.executable, "-c", SENDER, transport).succeed()
    assert receiver.succeed().out.splitlines() == ["16 [16, 16000]", str(sealed)]
    shown = set(re.findall(rb"a secret (name|marker|payload|control|message)", stop()))
    assert len(shown) == (0 if sealed else 5)


# Hears the group's packets, and sends each back twice: as it was, and with a later counter.
MEDDLER = """
import socket, sys
group, port = sys.argv[1], 7462
ear, mouth = (socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(2))
ear.bind((group, port))
own = socket.inet_aton("10.77.0.3")
ear.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group) + own)
mouth.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, own)
for packet in [ear.recv(9000) for _ in range(50)]:
    for sent in (packet, packet[:107] + b"\\x7f" + packet[108:]):
        mouth.sendto(sent, (group, port))
"""


def test_replayed_and_forged_packets_are_counted_and_do_no_harm(secured, inputs):
    out = secured.network.file("out.npy")
    subscriber = secured.host(1, "reader").start("framecast", "sub", STREAM, "--out", out, "--json")
    camera = ["--wait-for", 1, "--rate", 50, "--transport", "udp"]
    publisher = secured.host(0, "camera").start("framecast", "pub", STREAM, inputs("1KiB"), *camera)
    group = await_grant(secured.rpc, secured.hosts[0], secured.keys)["udpGroup"]["ipv4"]
    time.sleep(1)
    secured.hosts[2].start(sys.executable, "-c", MEDDLER, ".".join(map(str, group.to_bytes(4)))).succeed()
    publisher.succeed()
    stats = subscriber.succeed().json()
    assert (stats["rejected_packets"], stats["duplicate_packets"], stats["lost"]) == (100, 0, 0)
    assert out.read_bytes() == inputs("1KiB").read_bytes()


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_right_that_is_taken_away_ends_that_subscriber_alone(secured, transport):
    secured.film(transport=transport)
    viewer, visitor = secured.watch(1), secured.watch(2, "analysis")
    key = secured.key()
    visitor.signal(signal.SIGSTOP)  # So that it does not leave by itself.
    take_right_of_analysis(secured.config)
    if transport == "tcp":
        secured.daemon.signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in secured.daemon.err and secured.key() != key, "a new key", 30)
    time.sleep(KEY_CHANGE)
    assert without_loss(viewer)
    assert "again" not in viewer.job.err
    visitor.signal(signal.SIGCONT)
    assert visitor.job.wait(30) != 0
    assert "right" in visitor.job.err


def test_a_right_that_goes_while_the_daemon_is_down_changes_the_key_and_a_mere_restart_does_not(secured):
    secured.film()
    viewer = secured.watch(1)
    key = secured.key()

    def key_after_restart():
        secured.restart()
        return secured.key()

    assert key_after_restart() == key
    secured.daemon.signal(signal.SIGSTOP)
    take_right_of_analysis(secured.config)
    secured.daemon.signal(signal.SIGCONT)
    assert key_after_restart() != key
    time.sleep(KEY_CHANGE)
    assert without_loss(viewer)


@pytest.mark.parametrize("number", [0, 1], ids=["local", "udp"])
def test_the_first_rights_cost_those_who_have_them_nothing(secured, number):
    whole = secured.config.read_text()
    secured.config.write_text(whole.split("[[client]]")[0])
    secured.restart()
    secured.film()
    viewer, stranger = secured.watch(number, "camera"), secured.watch(2, "unlisted")
    secured.config.write_text(whole.replace('["link/b"]', '["camera/*"]', 1))
    assert stranger.job.wait(30) != 0
    time.sleep(KEY_CHANGE)
    assert without_loss(viewer)


@pytest.mark.parametrize("while_down", [False, True])
def test_a_publisher_whose_client_is_removed_stops(secured, while_down):
    camera = secured.film()
    edit(secured.config, 'name = "camera"', 'name = "retired"')
    if while_down:
        secured.restart()
    assert camera.job.wait(30) != 0
    assert "no client with the certificate's name" in camera.job.err


def test_settings_that_are_cut_short_or_wrong_open_nothing(secured):
    whole = secured.config.read_text()
    ls = ["framecast", "ls"]
    for text, warning in [("insecure = true", "to turn TLS on or off"), (whole + "[[", "this is not TOML")]:
        secured.config.write_text(text)
        wait_until(lambda warning=warning: warning in secured.daemon.err, "the warning")
        assert "\nframecast_daemon_settings_outdated 1" in secured.hosts[0].fetch(METRICS)
        secured.host(1, "reader").start(*ls).succeed()
    authority = (secured.keys / "ca.crt").read_text()
    (secured.keys / "damaged.crt").write_text(authority.replace("MII", "AAA", 1))
    secured.config.write_text(whole.replace("ca.crt", "damaged.crt"))
    wait_until(lambda: "damaged" in secured.daemon.err, "the warning")
    secured.config.write_text(whole.split("[[client]]")[0])
    wait_until(lambda: "reloaded" in secured.daemon.err, "the reload")
    assert "\nframecast_daemon_settings_outdated 0" in secured.hosts[0].fetch(METRICS)
    secured.host(1, "unlisted").start(*ls).fail_with("no client")


def test_every_certificate_and_token_is_replaced_with_no_restart_and_no_loss(secured, tmp_path):
    secured.film()
    viewer = secured.watch(1)
    key = secured.key()
    (tmp_path / "new").mkdir()
    new = pki.make(tmp_path / "new", days=3)
    (new / "reader.token").write_text("n" * 32)
    for file in [*new.glob("*.crt"), *new.glob("*.key"), *new.glob("*.token")]:
        file.replace(secured.keys / file.name)
    wait_until(lambda: "reloaded" in secured.daemon.err and secured.key() != key, "a new key", 30)
    time.sleep(KEY_CHANGE)
    assert without_loss(viewer)
    secured.watch(2)

    expiry = re.search(r'expiry_seconds\{setting="tls.certificate"\} (\S+)', secured.hosts[0].fetch(METRICS))
    assert float(expiry[1]) == pytest.approx(time.time() + 3 * 86400, abs=600)
    doctor = secured.host(0, "camera").start("framecast", "doctor").succeed().out
    for whose in ("this client's certificate", "FRAMECAST_TLS_CA", CONTROL):
        assert f"{whose} expires on" in doctor


def test_ls_and_the_doctor_say_which_streams_are_sealed(secured):
    secured.restart("--tls-clear-streams", "camera/open")
    secured.film()
    film(secured.host(0, "camera"), stream="camera/open").await_lines("ready")
    host = secured.host(1, "reader")
    assert [(one["name"], one["publishers"][0]["sealed"]) for one in host.streams()] == [
        (STREAM, True),
        ("camera/open", False),
    ]
    assert re.findall(", (sealed|in the clear)", host.start("framecast", "ls").succeed().out) == [
        "sealed",
        "in the clear",
    ]
    doctor = host.start("framecast", "doctor").succeed().out
    assert "sealed: 1; in the clear: 1 (camera/open)" in doctor
    assert "expires" not in doctor


def test_a_sealed_publisher_calls_a_subscriber_that_cannot_call(secured):
    secured.film()
    secured.network.drop("iifname port2 tcp dport != 7461 tcp flags syn / syn,ack")
    viewer = secured.watch(1)
    assert "the publisher has called" in viewer.job.err


def test_etcd_holds_no_key_and_every_daemon_gives_the_same(bare_host, keys, rpc, tmp_path):
    keys = own_keys(keys, tmp_path)
    site = Site(bare_host, "--config", keys / "secure.toml")

    def through(number, client):
        bare_host.environment = pki.variables(keys, client)
        return site.through(number)

    def grant(number):
        return await_grant(rpc, bare_host, keys, ADDRESSES[number])

    film(through(0, "camera"), stream=STREAM, transport="udp")
    viewer = watch(through(1, "reader"), stream=STREAM).await_frames()
    first = grant(0)
    site.daemons[1].signal(signal.SIGKILL)
    site.daemons[1].wait()
    site.daemons[1] = site.start_daemon(1)  # It has a new key pair, and so no box yet.
    assert grant(1) == first
    take_right_of_analysis(keys / "secure.toml")
    wait_until(lambda: first["keyId"] != grant(0)["keyId"] == grant(1)["keyId"], "a new key")
    time.sleep(KEY_CHANGE)
    assert without_loss(viewer)

    stored = b"".join(file.read_bytes() for file in (tmp_path / "etcd").rglob("*") if file.is_file())
    assert int(first["key"]).to_bytes(8, "little") in stored
    for key in first["keys"] + grant(1)["keys"]:
        assert base64.b64decode(key["secret"]) not in stored
        assert key["secret"] not in json.dumps(site.through(0).streams())


def test_where_the_daemon_says_that_there_is_no_multicast_nobody_tries_it(make_network):
    network = make_network(2)
    network.daemon.signal(signal.SIGTERM)
    network.daemon.succeed()
    start_daemon(network.hosts[0], CONTROL, "--insecure", "--network-multicast=false")
    film(network.hosts[0]).await_lines("ready")
    assert network.hosts[1].streams()[0]["publishers"][0]["transports"] == ["local", "tcp"]
    subscriber = network.hosts[1].start("framecast", "sub", "s", "--count", 3, "--json").succeed()
    assert (subscriber.json()["transport"], subscriber.err) == ("tcp", "")
