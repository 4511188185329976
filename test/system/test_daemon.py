"""The daemon's settings, start and stop."""

import contextlib
import signal
import socket
import sys

import pytest
from testbed import BIN, CONTROL, ROOT, start_daemon, wait_until

WRONG = {
    'listen = "127.0.0.1:1"\nlisen = "x"': (2, "lisen: unknown key", "listen, log_level"),
    '\n[tls]\n\ncert = "x"': (4, "tls.cert: unknown key", "certificate, clear_streams, client_ca, key"),
    "[tsl]": (1, "unknown key", "[tls]"),
    '[network]\nlisten = "127.0.0.1:1"': (2, "unknown key", "traffic_class"),
    "tls = true": (1, "must be a table", "[tls]"),
    "listen = 7461": (1, "listen", "must be a string"),
    'listen = "127.0.0.1"': (1, "listen", "HOST:PORT"),
    '# Open\nlisten = "0.0.0.0:7461"': (2, "without TLS", "--insecure"),
    'insecure = "yes"': (1, "insecure", "true or false"),
    'log_level = "loud"': (1, '"loud"', "info, warn and off"),
    '[network]\nttl = "2"': (2, "network.ttl", "whole number"),
    "[network]\nttl = 1.5": (2, "network.ttl", "whole number"),
    "[network]\nttl = 0": (2, '"0"', "from 1 to 255"),
    "[network]\ntraffic_class = -1": (2, '"-1"', "from 0 to 255"),
    "[network]\nservice_level = 16": (2, '"16"', "from 0 to 15"),
    **{
        f'[network]\ngroups = "{block}"': (2, block, "239.192.0.0/14")
        for block in (
            "10.0.0.0/16",
            "239.1.2.3/16",
            "239.0.0.0/8",
            "224.0.0.0/24",
            "239.1.0.0",
            "239.1.0.0/32",
            "239.128.0.0/24",
        )
    },
    '[etcd]\nendpoints = "a:1"': (2, "etcd.endpoints", "list of strings"),
    '[etcd]\nendpoints = ["http://127.0.0.1:2379"]': (2, "etcd.endpoints", "no scheme"),
    '[tls]\ncertificate = "missing.crt"': (2, "missing.crt", "No such file"),
    '[tls]\ncertificate = "KEYS/daemon.crt"': (2, "tls.certificate", "needs tls.key"),
    '[tls]\nkey = "KEYS/daemon.crt"': (2, "daemon.crt", "private key"),
    '[tls]\ncertificate = "KEYS/daemon.crt"\nkey = "KEYS/camera.key"': (3, "tls.key", "not the key of"),
    '[tls]\ncertificate = "KEYS/expired.crt"\nkey = "KEYS/forged.key"': (3, "tls.key", "expired"),
    'metrics = "0.0.0.0:9461"': (1, "metrics", "--public-metrics"),
    '[etcd]\nendpoints = ["10.77.0.9:2379"]': (2, "without TLS", "etcd.ca"),
    "[etcd]\nendpoints = []": (2, "etcd.endpoints", "one or more"),
    '[etcd]\nprefix = "/a/"': (2, "etcd.prefix", "needs etcd.endpoints"),
    '[[client]]\nname = "a"\ntoken_file = "hunter2-hunter2-hunter2"': (3, "No such file", "not shown"),
    '[client]\nname = "a"': (1, "client", "[[client]]"),
    '[[client]]\nname = "a"': (1, "token_file", "tls.client_ca"),
    '[[client]]\ntoken_file = "KEYS/nobody.token"': (1, "client", "needs a name"),
    '[[client]]\nname = "a"\ntoken = "hunter2-hunter2-hunter2"': (
        3,
        "client.token: unknown key",
        "token_file",
    ),
    '[[client]]\nname = "a"\npublish = "a"': (3, "client.publish", "list of strings"),
    '[[client]]\nname = "a"\npublish = ["a?"]': (3, '"a?"', "camera/*"),
    '[[client]]\nname = "a"\n[[client]]\nname = "a"': (3, 'earlier client "a"', "its own"),
    "\n\nlisten = 127.0.0.1:7461": (3, "not TOML", ""),
    '"\\u001b[2J" = 1': (1, "\\x1b[2J", "unknown key"),
}


@pytest.mark.parametrize("text", WRONG)
def test_a_wrong_setting_stops_it_with_the_file_the_line_and_what_is_allowed(bare_host, tmp_path, keys, text):
    line, *parts = WRONG[text]
    config = tmp_path / "daemon.toml"
    config.write_text(text.replace("KEYS", str(keys)))
    job = bare_host.start("framecastd", "--config", config).fail_with(f"{config}:{line}: ", *parts)
    assert "hunter2" not in job.err


def test_other_wrong_starts_name_their_cause(bare_host, keys, tmp_path):
    def start(*arguments):
        return bare_host.start("framecastd", *arguments)

    start("--config", tmp_path / "none.toml").fail_with("none.toml", "No such file")
    start("--config", tmp_path).fail_with("Is a directory")
    start("--config", "/dev/zero").fail_with("over the limit")
    start("--network-ttl", "x").fail_with("--network-ttl", "from 1 to 255")
    start("--metrics", "10.77.0.9:9461", "--public-metrics").fail_with("cannot serve metrics")
    key = (keys / "daemon.key").read_text()
    for name in ("FRAMECASTD_TLS_KEY", "FRAMECASTD_TLS_CERTIFICATE"):
        bare_host.environment = {name: key}
        assert key.splitlines()[1] not in start().fail_with(name, "not shown").err
    bare_host.environment = {"FRAMECASTD_TLS_CLIENTCA": str(keys / "ca.crt")}
    start().fail_with("FRAMECASTD_TLS_CLIENTCA: unknown variable", "FRAMECASTD_TLS_CLIENT_CA")
    bare_host.environment = {"FRAMECASTD_INSECURE": "maybe"}
    start().fail_with("FRAMECASTD_INSECURE", "true or false")


def test_a_flag_overrides_a_variable_and_that_a_file_saved_on_windows(bare_host, tmp_path):
    config = tmp_path / "daemon.toml"
    config.write_bytes('\ufefflisten = "127.0.0.1:7001" # caf\u00e9\r\n\r\n[network]\r\nttl = 2'.encode())

    def port(*arguments):
        daemon = bare_host.start("framecastd", *arguments)
        wait_until(lambda: daemon.out or daemon.ended(), "the daemon")
        return daemon.out.strip().rpartition(":")[2]

    assert port("--config", config) == "7001"
    bare_host.environment = {"FRAMECASTD_CONFIG": str(config), "FRAMECASTD_LISTEN": "127.0.0.1:7002"}
    assert port() == "7002"
    assert port("--listen", "127.0.0.1:7003") == "7003"


def test_systemd_hears_when_it_is_ready_and_watchers_when_it_stops(bare_host, tmp_path_factory, rpc):
    address = str(tmp_path_factory.mktemp("n") / "notify")
    with contextlib.closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as manager:
        manager.bind(address)
        manager.settimeout(60)
        bare_host.control = "127.0.0.1:7461"
        bare_host.environment = {"NOTIFY_SOCKET": address}
        daemon = bare_host.start("framecastd")
        assert manager.recv(100) == b"READY=1"
        daemon.signal(signal.SIGHUP)
        wait_until(lambda: "SIGHUP" in daemon.err, "the daemon to carry on")
        watch = rpc(bare_host, "Watch", {"stream": "s"})
        wait_until(lambda: watch.out, "the first view")
        daemon.signal(signal.SIGTERM)
        assert manager.recv(100) == b"STOPPING=1"
    daemon.succeed()
    assert watch.succeed().json() == {"error": "UNAVAILABLE", "details": "the daemon is stopping"}


def test_a_huge_request_is_refused_unread(host, rpc):
    request = {"stream": "s", "member": {"id": 1}}
    assert rpc(host, "Join", request, "--pad", 5 << 20).succeed().json()["error"] == "RESOURCE_EXHAUSTED"


def test_a_client_follows_its_daemons_name_to_another_address(bare_host, tmp_path, inputs):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.2 registry\n")
    daemon = start_daemon(bare_host, "127.0.0.2:7461")
    bare_host.control = "registry:7461"
    publish = f"{BIN}/framecast pub s {inputs('1KiB')} --wait-for 1"
    bare_host.start("unshare", "--mount", "sh", "-c", f"mount --bind {hosts} /etc/hosts && exec {publish}")
    wait_until(lambda: "came" in daemon.err, "the publisher")
    daemon.signal(signal.SIGKILL)
    hosts.write_text("127.0.0.3 registry\n")
    daemon = start_daemon(bare_host, "127.0.0.3:7461")
    wait_until(lambda: "came" in daemon.err, "the publisher to follow", 60)


def test_a_later_element_type_hides_no_other_stream(bare_host, stubs):
    later = bare_host.start(
        "env", f"PYTHONPATH={stubs}", sys.executable, ROOT / "test/system/standin_daemon.py"
    )
    wait_until(lambda: later.out or later.ended(), "the stand-in")
    bare_host.control = "127.0.0.1:7461"
    known, unknown = bare_host.streams()
    assert (known["description"]["dtype"], unknown["description"]) == ("u16", None)
    assert "later: of an element type that needs a newer" in bare_host.start("framecast", "ls").succeed().out


def test_names_stay_text_in_the_log(host, rpc):
    rpc(host, "Join", {"stream": "s", "member": {"id": 1, "name": "a\nb\x1b[2J{}%s", "host": "\r"}}).succeed()
    assert 'subscriber "a\\nb\\x1b[2J{}%s" on "\\r" came' in host.daemon.err


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_the_networks_settings_reach_the_wire(make_network, inputs, transport):
    network = make_network(2)
    network.daemon.signal(signal.SIGTERM)
    network.daemon.succeed()
    first, second = network.hosts
    settings = "--network-groups 239.7.8.0/24 --network-port 9000 --network-ttl 5 --network-traffic-class 104"
    start_daemon(first, CONTROL, "--insecure", *settings.split())
    # All else between the two is dropped, but for calls to the daemon.
    network.drop(
        "meta l4proto udp ip dscp != 26",
        "tcp sport > 7461 tcp dport > 7461 ip dscp != 26",
        "ip daddr 224.0.0.0/4 meta l4proto udp ip daddr != 239.7.8.0/24",
        "ip daddr 224.0.0.0/4 meta l4proto udp ip ttl != 5",
        "ip daddr 224.0.0.0/4 udp dport != 9000",
    )
    subscriber = second.start("framecast", "sub", "s", "--transport", transport, "--json", "--timeout", 30)
    first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1, "--timeout", 30).succeed()
    assert subscriber.succeed().json()["delivered"] == 300
    assert subscriber.json()["repair_fragments"] == 0
