"""`pub` from packet captures, and from a live sensor."""

import random
import re
import signal
import struct
import subprocess
import sys

import numpy as np
import pytest
from captures import LINK_TYPES, block, in_ip, ip_packets, on_link, pcap, pcapng
from mcap_files import frames_in, record
from testbed import Job, wait_until

PAYLOADS = [random.Random(size).randbytes(size) for size in (8448, 0, 1, 3000, 65000, 17)]


def traffic(**how):
    """With TCP to the same port, which is no datagram."""
    packets = list(ip_packets(7502, bytes(30), protocol=6))
    for number, payload in enumerate(PAYLOADS):
        packets += ip_packets(7502, payload, number, **how)
    return packets


def shuffled_fragments(**how):
    packets = []
    for number, payload in enumerate(PAYLOADS):
        pieces = list(ip_packets(7502, payload, number, fragment_bytes=1480, **how))
        packets += pieces[:0:-1] * 2 + pieces[:1]
    return packets


CAPTURES = {
    **{link: lambda link=link: pcap(traffic(), link) for link in LINK_TYPES},
    "big_endian": lambda: pcap(traffic(), order=">"),
    "pcapng": lambda: pcapng(traffic()),
    "fragments": lambda: pcap(traffic(fragment_bytes=1480)),
    "fragments_reversed_and_doubled": lambda: pcap(shuffled_fragments()),
    "fragments_reversed_with_checksums": lambda: pcap(shuffled_fragments(checksum=True)),
    "fragments_each_seen_twice": lambda: pcap(
        [
            copy
            for packet in traffic(fragment_bytes=1480)
            for copy in [packet] * (2 if packet[6:8] != bytes(2) else 1)
        ]
    ),
    "pcapng_simple_blocks": lambda: pcapng(traffic(), kind=3),
    "pcapng_obsolete_blocks": lambda: pcapng(traffic(), kind=2),
    "pcapng_sections": lambda: pcapng(traffic()[:3], "raw", ">") + pcapng(traffic()[3:], "vlan"),
    "ipv6": lambda: pcapng(traffic(version=6), "cooked2"),
    "ipv6_fragments": lambda: pcap(traffic(version=6, fragment_bytes=1232)),
}


def publish(host, tmp_path, source, *arguments, end=Job.succeed, **how):
    recorder = record(host, tmp_path / "out.mcap", "s")
    publisher = host.start("framecast", "pub", "s", source, "--wait-for", 1, "--json", *arguments, **how)
    return (
        publisher,
        lambda: (end(publisher), recorder.succeed()) and frames_in(tmp_path / "out.mcap")["s"],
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
        (n % 10, 10**12 + n * 10**8) for n in range(1, 20, 2)
    ]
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


@pytest.mark.parametrize("checksum", [False, True])
@pytest.mark.parametrize(
    "lost", [[0], [0, 1], [1], [2], [3], [4], [5], [1, 3], [2, 3], [0, 3], [0, 4]], ids=str
)
def test_datagrams_with_one_identification_are_not_mixed(host, tmp_path, lost, checksum):
    payloads = [bytes([number] * 3000) for number in range(4)]
    how = {"fragment_bytes": 1480, "checksum": checksum}
    packets = [packet for payload in payloads for packet in ip_packets(7502, payload, **how)]
    kept = [packet for number, packet in enumerate(packets) if number not in lost]
    publisher, frames = publish(host, tmp_path, write(tmp_path, pcap(kept)))
    whole = [payload for number, payload in enumerate(payloads) if number not in [at // 3 for at in lost]]
    assert [frame.payload for frame in frames()] == whole
    assert "IP fragments" in publisher.err


def thirds(letter, **how):
    return list(ip_packets(7502, letter * 1400, fragment_bytes=480, **how))


def on_two_interfaces():
    packets = [
        on_link("ethernet", packet)
        for pair in zip(thirds(b"a"), thirds(b"b"), strict=True)
        for packet in pair
    ]
    blocks = [
        struct.pack("<5I", number % 2, 0, 0, len(one), len(one)) + one for number, one in enumerate(packets)
    ]
    return pcapng([]) + block(1, struct.pack("<HHI", 1, 0, 0)) + b"".join(block(6, body) for body in blocks)


def anonymised():
    packets = [*thirds(b"a", number=1, checksum=True), *thirds(b"b", number=2, checksum=True)]
    return pcap([packet[:12] + bytes([192, 0, 2, 1]) + packet[16:] for packet in packets])


FRAGMENTED = {
    "two_interfaces": on_two_interfaces,
    "anonymised": anonymised,
    "repeated_head": lambda: pcap([*(thirds(b"a", number=1)[at] for at in (0, 1, 0, 2)), *thirds(b"b")]),
}


@pytest.mark.parametrize("name", FRAGMENTED)
def test_fragments_find_their_own_datagrams(host, tmp_path, name):
    publisher, frames = publish(host, tmp_path, write(tmp_path, FRAGMENTED[name]()))
    assert [frame.payload for frame in frames()] == [b"a" * 1400, b"b" * 1400]
    assert publisher.err == ""


def test_fragments_that_are_seconds_apart_are_not_joined(host, tmp_path):
    packets = [*thirds(b"a")[:2], thirds(b"b")[2], *ip_packets(7502, b"c")]
    publisher, frames = publish(host, tmp_path, write(tmp_path, pcap(packets, gap_ns=2 * 10**9)))
    assert [frame.payload for frame in frames()] == [b"c"]
    assert "lacks IP fragments" in publisher.err


def test_each_packet_that_may_hold_a_datagram_and_cannot_be_read_is_counted(host, tmp_path):
    [good] = ip_packets(7502, b"good")
    unreadable = [
        in_ip(50, bytes(40)),
        in_ip(115, bytes(40)),
        good[:28] + b"\xff\xff" + good[30:],
        good[:28] + b"\0\1" + good[30:],
    ]
    arp_and_macsec = [bytes(12) + kind + bytes(46) for kind in (b"\x08\x06", b"\x88\xe5")]
    others = b"".join(struct.pack("<4I", 0, 0, 60, 60) + packet for packet in arp_and_macsec)
    publisher, frames = publish(host, tmp_path, write(tmp_path, pcap([*unreadable, good]) + others))
    assert [frame.payload for frame in frames()] == [b"good"]
    assert re.findall(r"has (\d+ packets [^,]*)", publisher.err) == [
        "1 packets of EtherType 0x88e5",
        "1 packets of IP protocol 115",
        "1 packets that IPsec has encrypted",
        "2 packets whose IP or UDP lengths are wrong",
    ]


@pytest.mark.parametrize(("resolution", "tick_ns"), [(3, 10**6), (9, 1), (0x82, 25 * 10**7)])
def test_a_pcapng_interface_has_a_clock_of_its_own(host, tmp_path, resolution, tick_ns):
    options = struct.pack("<HHB3xHHq", 9, 1, resolution, 14, 8, 50)
    _, frames = publish(host, tmp_path, write(tmp_path, pcapng(traffic()[1:], options=options)))
    assert [frame.capture_ns for frame in frames()] == [50 * 10**9 + n * tick_ns for n in range(6)]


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
    "zeros_at_the_end": (pcap(traffic())[:-5] + bytes(4096), [], "zeros follow"),
    "cut_pcapng": (pcapng(traffic())[:-5], [], "truncated"),
    "snapped_headers": (pcap(traffic(), snap=30), [], "that the snap length cut"),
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
    publisher, frames = publish(host, tmp_path, f"udp://{address}:7502", *arguments, end=Job.lose)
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
    sense(host, "127.0.0.1", [60000] * 2000)  # The socket holds 64 MiB.
    publisher.signal(signal.SIGCONT)
    wait_until(lambda: host.streams()[0]["publishers"][0]["frames"] == 2000, "all to be counted")
    publisher.signal(signal.SIGINT)
    account = subscriber.succeed().json()
    assert account["published"] == 2000
    assert 0 < account["lost"] == 2000 - len(np.load(tmp_path / "out.npy"))
    assert "count as lost" in publisher.lose(f"{account['lost']} of the sensor's datagrams").err


def test_what_tcpdump_writes_is_read(host, tmp_path):
    host.shell("ip link set lo mtu 1500")
    capture = tmp_path / "capture.pcap"
    tcpdump = host.start("tcpdump", "-Z", "root", "-i", "any", "-c", 12, "-w", capture, "udp")
    wait_until(lambda: "listening" in tcpdump.err, "tcpdump")
    sense(host, "127.0.0.1", [8448, 8448])
    tcpdump.succeed()
    _, frames = publish(host, tmp_path, capture)
    assert [frame.payload for frame in frames()] == [b"\0\0" * 4224, b"\1\0" * 4224]
