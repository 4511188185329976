"""One file, broadcast from a network's first host to all the others."""

import itertools
from dataclasses import dataclass

import numpy as np

numbers = itertools.count()


@dataclass
class Outcome:
    publisher: dict
    subscribers: list
    wire_bytes: int
    publisher_log: str

    @property
    def overhead(self):
        return self.wire_bytes / self.publisher["bytes"]

    @property
    def multicast_share(self):
        """Of the subscriber that needed the most repair."""
        return min(
            sub["fragments"] / (sub["fragments"] + sub["repair_fragments"]) for sub in self.subscribers
        )

    def __str__(self):
        overhead = f"{self.overhead:.3f}x the payload" if self.publisher["bytes"] else "no payload"
        return f"{self.multicast_share:.2%} by multicast; the publisher sent {overhead}"


def run(network, transport, start_publisher, start_subscriber):
    stream = f"test/{next(numbers)}"
    before = network.bytes_sent_by(1)
    subscribers = [start_subscriber(host, stream) for host in network.hosts[1:]]
    publisher = start_publisher(network.hosts[0], stream, len(subscribers))
    outcome = Outcome(
        publisher.succeed().json(),
        [job.succeed().json() for job in subscribers],
        network.bytes_sent_by(1) - before,
        publisher.err,
    )
    assert outcome.publisher["dropped_subscribers"] == 0, publisher.err
    for sub in outcome.subscribers:
        assert (sub["transport"], sub["delivered"], sub["lost"]) == (
            transport,
            outcome.publisher["published"],
            0,
        )
    print(outcome)
    return outcome


def with_commands(network, transport, source, *pub_arguments):
    """Checks that every subscriber's output is the input."""
    common = ["--transport", transport, "--json"]
    outputs = []

    def subscribe(host, stream):
        outputs.append(network.switch.folder / f"out{next(numbers)}.npy")
        return host.start("framecast", "sub", stream, "--out", outputs[-1], "--timeout", 120, *common)

    def publish(host, stream, count):
        return host.start("framecast", "pub", stream, source, "--wait-for", count, *common, *pub_arguments)

    outcome = run(network, transport, publish, subscribe)
    expected = np.load(source)
    for output in outputs:
        got = np.load(output)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert got.tobytes() == expected.tobytes()
        output.unlink()
    return outcome


def with_sdk(network, transport, workload, memory, subscriber_memory=None):
    """The peers check every frame themselves."""
    peer = "framecast-test-peer"
    return run(
        network,
        transport,
        lambda host, stream, count: host.start(peer, "pub", stream, memory, transport, workload, count),
        lambda host, stream: host.start(
            peer, "sub", stream, subscriber_memory or memory, transport, workload
        ),
    )
