"""Builds packets and capture files. Nothing is ever sent to their addresses."""

import struct

LINK_TYPES = {
    **dict.fromkeys(
        ["ethernet", "vlan", "snap", "mpls", "pseudowire", "pppoe", "ip_in_ip", "gre", "erspan"], 1
    ),
    **{"cooked": 113, "cooked2": 276, "raw": 101, "loopback": 0, "ppp": 9, "hdlc": 104},
}


def with_checksum(datagram):
    """The addresses are zeros, and so add nothing."""
    padded = datagram + bytes(len(datagram) % 2)
    total = 17 + len(datagram) + sum(struct.unpack(f">{len(padded) // 2}H", padded))
    return datagram[:6] + struct.pack(">H", 0xFFFF - total % 0xFFFF) + datagram[8:]


def ip_packets(port, payload, number=0, version=4, fragment_bytes=65528, protocol=17, checksum=False):
    datagram = struct.pack(">4H", 4000, port, len(payload) + 8, 0) + payload
    datagram = with_checksum(datagram) if checksum else datagram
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


def in_ip(protocol, content):
    return struct.pack(">BBHHHBBH8x", 0x45, 0, 20 + len(content), 0, 0, 64, protocol, 0) + content


def on_link(link, packet):
    kind = struct.pack(">H", 0x0800 if packet[0] >> 4 == 4 else 0x86DD)
    ppp = (b"\0\x21" if packet[0] >> 4 == 4 else b"\0\x57") + packet
    outer = bytes(12) + b"\x08\0"
    return {
        "snap": bytes(12) + b"\x05\xdc\xaa\xaa\3\0\0\0" + kind + packet,
        "mpls": bytes(12) + b"\x88\x47\0\1\0\x40\0\2\1\x40" + packet,
        "pseudowire": bytes(12) + b"\x88\x47\0\2\1\x40" + bytes(12) + kind + packet,
        "pppoe": bytes(12) + b"\x88\x64\x11\0\0\1" + struct.pack(">H", len(ppp)) + ppp,
        "ip_in_ip": outer + in_ip(4, packet),
        "gre": outer + in_ip(47, b"\x20\0" + kind + b"KEY!" + packet),
        "erspan": outer + in_ip(47, b"\x10\0\x88\xbe" + bytes(4 + 8 + 12) + kind + packet),
        "ppp": b"\xff\3" + ppp,
        "hdlc": b"\x0f\0" + kind + packet,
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


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + length + body + length


def pcapng(packets, link="ethernet", order="<", options=b"", kind=6):
    """Packet N comes at tick N, in a block of this `kind`."""
    parts = [
        block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order),
        block(1, struct.pack(order + "HHI", LINK_TYPES[link], 0, 0) + options, order),
        block(0xBAD, b"passed over", order),
    ]
    for number, packet in enumerate(on_link(link, packet) for packet in packets):
        head = b"" if kind == 3 else struct.pack(order + "4I", 0, 0, number, len(packet))
        parts.append(block(kind, head + struct.pack(order + "I", len(packet)) + packet, order))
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
