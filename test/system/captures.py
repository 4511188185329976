"""Builds packets and capture files. Nothing is ever sent to their addresses."""

import struct

LINK_TYPES = {"ethernet": 1, "vlan": 1, "cooked": 113, "cooked2": 276, "raw": 101, "loopback": 0}


def ip_packets(port, payload, number=0, version=4, fragment_bytes=65528, protocol=17):
    datagram = struct.pack(">4H", 4000, port, len(payload) + 8, 0) + payload
    for offset in range(0, len(datagram), fragment_bytes):
        piece = datagram[offset : offset + fragment_bytes]
        more = offset + len(piece) < len(datagram)
        if version == 4:
            flags = more << 13 | offset // 8
            yield (
                struct.pack(">BBHHHBBH8x4x", 0x46, 0, 24 + len(piece), number, flags, 64, protocol, 0) + piece
            )
        else:
            headers = struct.pack(">BB6x", 44, 0) + struct.pack(">BxHI", protocol, offset | more, number)
            yield struct.pack(">IHBB32x", 6 << 28, len(headers + piece), 0, 64) + headers + piece


def on_link(link, packet):
    kind = struct.pack(">H", 0x0800 if packet[0] >> 4 == 4 else 0x86DD)
    return {
        "ethernet": (bytes(12) + kind + packet).ljust(60, b"\0"),
        "vlan": bytes(12) + b"\x88\xa8\0\1\x81\0\0\2" + kind + packet + b"FCS!",
        "cooked": bytes(14) + kind + packet,
        "cooked2": kind + bytes(18) + packet,
        "raw": packet,
        "loopback": struct.pack("<I", 2) + packet,
    }[link]


def pcap(packets, link="ethernet", order="<", snap=262144, gap_ns=1_000_000, link_type=None):
    """Packet N comes at 1,000 s and N gaps."""
    parts = [struct.pack(order + "IHH4I", 0xA1B23C4D, 2, 4, 0, 0, snap, link_type or LINK_TYPES[link])]
    for number, packet in enumerate(on_link(link, packet) for packet in packets):
        time = divmod(10**12 + number * gap_ns, 10**9)
        parts += [struct.pack(order + "4I", *time, len(packet[:snap]), len(packet)), packet[:snap]]
    return b"".join(parts)


def pcapng(packets, link="ethernet"):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    parts = [
        block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack("<HHI", LINK_TYPES[link], 0, 0)),
    ]
    for number, packet in enumerate(on_link(link, packet) for packet in packets):
        parts.append(block(6, struct.pack("<5I", 0, 0, number, len(packet), len(packet)) + packet))
    return b"".join(parts)


def lidar_payloads(path, port):
    """Reads the real capture, which is unfragmented IPv4 on Ethernet, without the product."""
    data, at, payloads = path.read_bytes(), 24, []
    while at < len(data):
        (length,) = struct.unpack_from("<I", data, at + 8)
        packet = data[at + 16 : at + 16 + length]
        if struct.unpack_from(">H", packet, 36) == (port,):
            payloads.append(packet[42:])
        at += 16 + length
    return payloads
