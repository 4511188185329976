"""`pub` from packet captures, and from a live sensor."""

import random
import signal
import subprocess
import sys

import numpy as np
import pytest
from captures import LINK_TYPES, ip_packets, pcap, pcapng
from mcap_files import frames_in, record
from testbed import wait_until

PAYLOADS = [random.Random(size).randbytes(size) for size in (8448, 0, 1, 3000, 65000, 17)]


def traffic(**how):
    """With TCP to the same port, which is no datagram."""
    packets = list(ip_packets(7502, bytes(30), protocol=6))
    for number, payload in enumerate(PAYLOADS):
        packets += ip_packets(7502, payload, number, **how)
    return packets


def shuffled_fragments():
    packets = []
    for number, payload in enumerate(PAYLOADS):
        pieces = list(ip_packets(7502, payload, number, fragment_bytes=1480))
        packets += pieces[:0:-1] * 2 + pieces[:1]
    return packets


CAPTURES = {
    **{link: lambda link=link: pcap(traffic(), link) for link in LINK_TYPES},
    "big_endian": lambda: pcap(traffic(), order=">"),
    "pcapng": lambda: pcapng(traffic()),
    "fragments": lambda: pcap(traffic(fragment_bytes=1480)),
    "fragments_reversed_and_doubled": lambda: pcap(shuffled_fragments()),
    "ipv6": lambda: pcapng(traffic(version=6), "cooked2"),
    "ipv6_fragments": lambda: pcap(traffic(version=6, fragment_bytes=1232)),
}


def publish(host, tmp_path, source, *arguments, **how):
    recorder = record(host, tmp_path / "out.mcap", "s")
    publisher = host.start("framecast", "pub", "s", source, "--wait-for", 1, "--json", *arguments, **how)
    return (
        publisher,
        lambda: (publisher.succeed(), recorder.succeed()) and frames_in(tmp_path / "out.mcap")["s"],
    )


def write(tmp_path, content):
    (tmp_path / "capture").write_bytes(content)
    return tmp_path / "capture"


@pytest.mark.parametrize("name", CAPTURES)
def test_every_kind_of_capture_gives_the_same_payloads(host, tmp_path, name):
    publisher, frames = publish(host, tmp_path, write(tmp_path, CAPTURES[name]()))
    assert [frame.payload for frame in frames()] == PAYLOADS
    assert publisher.err == ""


def test_a_port_is_chosen_and_keeps_its_times_and_pace(host, tmp_path):
    packets = [
        packet for number in range(10) for packet in ip_packets(7502 + number % 2, bytes([number] * 48))
    ]
    path = write(tmp_path, pcap(packets, gap_ns=100_000_000))
    publisher, frames = publish(host, tmp_path, path, "--port", 7503, "--speed", 2, "--loop", 2)
    assert [(frame.payload[0], frame.capture_ns) for frame in frames()] == [
        (n, 10**12 + n * 10**8) for n in range(1, 10, 2)
    ] * 2
    assert publisher.json()["seconds"] >= 0.9


def test_a_capture_comes_through_a_pipe(host, tmp_path):
    publisher, frames = publish(host, tmp_path, "-", "--port", 7502, stdin=subprocess.PIPE)
    publisher.process.communicate(pcapng(traffic()))
    assert [frame.payload for frame in frames()] == PAYLOADS


def test_a_datagram_that_lacks_a_fragment_is_left_out_and_reported(host, tmp_path):
    packets = traffic(fragment_bytes=1480)
    del packets[2]
    publisher, frames = publish(host, tmp_path, write(tmp_path, pcap(packets)))
    assert [frame.payload for frame in frames()] == PAYLOADS[1:]
    assert "lacks IP fragments of 1 datagrams" in publisher.err


def test_a_capture_may_start_inside_a_datagram(host, tmp_path):
    _, frames = publish(host, tmp_path, write(tmp_path, pcap(traffic(fragment_bytes=1480)[3:])))
    assert [frame.payload for frame in frames()] == PAYLOADS[1:]


@pytest.mark.parametrize("lost", [3, 4, 5])
def test_datagrams_with_one_identification_are_not_mixed(host, tmp_path, lost):
    payloads = [bytes([number] * 3000) for number in range(4)]
    packets = [packet for payload in payloads for packet in ip_packets(7502, payload, fragment_bytes=1480)]
    del packets[lost]
    publisher, frames = publish(host, tmp_path, write(tmp_path, pcap(packets)))
    assert [frame.payload for frame in frames()] == [payloads[0], *payloads[2:]]
    assert "lacks IP fragments" in publisher.err


TWO_PORTS = pcap([*traffic(), *ip_packets(53, bytes(12))])
BAD_CAPTURES = {
    "several_ports": (
        TWO_PORTS,
        [],
        "several ports; choose one with --port: 7502 (6 of up to 65000 B), 53 (1 of",
    ),
    "wrong_port": (TWO_PORTS, ["--port", 9], "other ports than 9"),
    "cut_in_header": (TWO_PORTS[:10], [], "truncated"),
    "cut_in_packet": (TWO_PORTS[:-5], ["--port", 7502], "truncated or damaged after 7 packets"),
    "cut_pcapng": (pcapng(traffic())[:-5], [], "truncated"),
    "snap_length": (pcap(traffic(), snap=96), [], "tcpdump -s 0"),
    "snapped_fragments": (pcap(traffic(fragment_bytes=1480), snap=1000), [], "tcpdump -s 0"),
    "first_fragments": (
        pcap([next(ip_packets(7502, PAYLOADS[0], fragment_bytes=1480))]),
        ["--port", 7502],
        "filter on the host",
    ),
    "no_udp": (pcap(traffic()[:1]), [], "no whole UDP datagram"),
    "wireless": (pcap(traffic(), link_type=105), [], "802.11"),
    "small_frames": (TWO_PORTS, ["--port", 7502, "--frame-bytes", 9000], "a datagram of 65000 B"),
}


@pytest.mark.parametrize("name", BAD_CAPTURES)
def test_a_bad_capture_is_refused_before_anything_else(bare_host, tmp_path, name):
    content, arguments, message = BAD_CAPTURES[name]
    bare_host.start("framecast", "pub", "s", write(tmp_path, content), *arguments).fail_with(
        "capture", message
    )


SENSOR_SOCKET = """
import socket, sys
sensor = socket.socket(type=socket.SOCK_DGRAM)
sensor.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
"""
SENSOR = f"""{SENSOR_SOCKET}
for number, size in enumerate(sys.argv[2:]):
    sensor.sendto((number.to_bytes(2, "little") * 32768)[: int(size)], (sys.argv[1], 7502))
"""


def sense(host, address, sizes):
    host.start(sys.executable, "-c", SENSOR, address, *sizes).succeed()


def await_publisher(host):
    wait_until(lambda: any(stream["publishers"] for stream in host.streams()), "the publisher")


@pytest.mark.parametrize("address", ["127.0.0.1", "239.1.2.3"])
def test_live_datagrams_become_frames(host, tmp_path, address):
    arguments = ["--count", 4, "--frame-bytes", 9000, "--sensor-interface", "lo"]
    publisher, frames = publish(host, tmp_path, f"udp://{address}:7502", *arguments)
    await_publisher(host)
    sense(host, address, [8448, 0, 9001, 48, 48])
    got = [(frame.sequence, len(frame.payload), frame.payload[:1]) for frame in frames()]
    assert got == [(0, 8448, b"\0"), (1, 0, b""), (3, 48, b"\3"), (4, 48, b"\4")]
    assert "9001 B is over --frame-bytes" in publisher.err


OFFLOADING_SENSOR = f"""{SENSOR_SOCKET}
sensor.setsockopt(socket.SOL_UDP, 103, 1000)  # UDP_SEGMENT
sensor.sendto(b"a" * 1000 + b"b" * 1000 + b"c" * 48, (sys.argv[1], 7502))
"""


@pytest.mark.parametrize("address", ["127.0.0.1", "239.1.2.3"])
def test_datagrams_that_offload_has_joined_stay_frames_of_their_own(host, tmp_path, address):
    _, frames = publish(host, tmp_path, f"udp://{address}:7502", "--count", 3, "--sensor-interface", "lo")
    await_publisher(host)
    host.start(sys.executable, "-c", OFFLOADING_SENSOR, address).succeed()
    assert [frame.payload for frame in frames()] == [b"a" * 1000, b"b" * 1000, b"c" * 48]


def test_datagrams_that_the_kernel_drops_enter_the_account(host, tmp_path):
    subscriber = host.start("framecast", "sub", "s", "--json", "--out", tmp_path / "out.npy")
    publisher = host.start("framecast", "pub", "s", "udp://127.0.0.1:7502", "--wait-for", 1)
    await_publisher(host)
    publisher.signal(signal.SIGSTOP)
    sense(host, "127.0.0.1", [60000] * 1000)
    publisher.signal(signal.SIGCONT)
    wait_until(lambda: host.streams()[0]["publishers"][0]["frames"] == 1000, "all to be counted")
    publisher.signal(signal.SIGINT)
    account = subscriber.succeed().json()
    assert account["published"] == 1000
    assert 0 < account["lost"] == 1000 - len(np.load(tmp_path / "out.npy"))
    assert "count as lost" in publisher.err


def test_what_tcpdump_writes_is_read(host, tmp_path):
    host.shell("ip link set lo mtu 1500")
    capture = tmp_path / "capture.pcap"
    tcpdump = host.start("tcpdump", "-Z", "root", "-i", "any", "-c", 12, "-w", capture, "udp")
    wait_until(lambda: "listening" in tcpdump.err, "tcpdump")
    sense(host, "127.0.0.1", [8448, 8448])
    tcpdump.succeed()
    _, frames = publish(host, tmp_path, capture)
    assert [frame.payload for frame in frames()] == [b"\0\0" * 4224, b"\1\0" * 4224]
