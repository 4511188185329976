"""long_link.py SECONDS ONE OTHER: a stand-in for distance. It passes packets between two interfaces, late."""

import collections
import select
import socket
import sys
import time

ALL_PROTOCOLS, SOL_PACKET, PACKET_VNET_HDR, SO_RCVBUFFORCE = 3, 263, 15, 33


def tap(name):
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS))
    link.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)  # So that offloaded packets pass as they are.
    link.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
    link.bind((name, 0))
    return link


def main():
    delay, one, other = float(sys.argv[1]), *map(tap, sys.argv[2:])
    waiting, end = collections.deque(), time.monotonic() + 300
    print("ready", flush=True)
    while (now := time.monotonic()) < end:
        while waiting and waiting[0][0] <= now:
            _, to, packet = waiting.popleft()
            to.send(packet)
        for link in select.select([one, other], [], [], waiting[0][0] - now if waiting else 1)[0]:
            packet, (_, _, kind, *_) = link.recvfrom(1 << 17)
            if kind != socket.PACKET_OUTGOING:
                waiting.append((time.monotonic() + delay, other if link is one else one, packet))


if __name__ == "__main__":
    main()
