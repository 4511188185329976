"""Subscribers that stop, die, lag or cannot hear multicast, as real processes."""

import signal
import time

import numpy as np
import pytest
from numbered import NUMBERED_FRAMES, Camera, numbered, numbers_in
from testbed import wait_until

each_transport = pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
each_lossy_delivery = pytest.mark.parametrize("delivery", ["latest", "best-effort"])


def start_sub(host, out, *arguments):
    return host.start("framecast", "sub", "s", "--json", "--out", out, "--name", out.name, *arguments)


def await_frame(out, number):
    wait_until(lambda: number in numbers_in(out), f"frame {number} in {out.name}", timeout=60)


@each_transport
@each_lossy_delivery
def test_a_stopped_viewer_holds_nobody_back_and_resumes_with_a_fresh_frame(
    host, tmp_path, transport, delivery
):
    viewed, recorded = tmp_path / "viewer", tmp_path / "recorder"
    viewer = start_sub(host, viewed, "--transport", transport, "--delivery", delivery)
    recorder = start_sub(host, recorded, "--transport", transport)
    camera = Camera(host, "s", "--wait-for", 2, "--slots", 8, "--stall-limit", 600)
    camera.send([0])
    await_frame(viewed, 0)

    viewer.process.send_signal(signal.SIGSTOP)
    camera.send(range(1, 500))
    await_frame(recorded, 499)
    time.sleep(2 if delivery == "latest" else 0.5)
    viewer.process.send_signal(signal.SIGCONT)
    await_frame(viewed, 499)

    assert camera.finish()["dropped_subscribers"] == 0
    assert numbers_in(viewed) == [0, 499]
    result = viewer.succeed().json()
    assert (result["published"], result["skipped"], result["lost"]) == (500, 498, 0)
    assert [(one["first"], one["count"]) for one in result["accounts"][0]["missed"]] == [(1, 498)]
    assert recorder.succeed().json()["delivered"] == 500


@each_transport
def test_the_end_reaches_a_viewer_that_is_stopped_until_the_publisher_has_gone(host, tmp_path, transport):
    viewed = tmp_path / "viewer"
    viewer = start_sub(host, viewed, "--transport", transport, "--delivery", "latest")
    camera = Camera(host, "s", "--wait-for", 1, "--stall-limit", 600)
    camera.send([0])
    await_frame(viewed, 0)
    viewer.process.send_signal(signal.SIGSTOP)
    camera.send(range(1, 900))
    camera.finish()
    viewer.process.send_signal(signal.SIGCONT)
    result = viewer.succeed().json()
    assert result["published"] == result["delivered"] + result["skipped"] == 900


@each_transport
def test_ls_names_whoever_holds_a_stream_back(host, inputs, tmp_path, transport):
    start_sub(host, tmp_path / "quick", "--transport", transport)
    slow = start_sub(host, tmp_path / "slow", "--transport", transport, "--slots", 2)
    arguments = ["--wait-for", 2, "--slots", 8, "--loop", 0, "--rate", 200, "--stall-limit", 600]
    host.start("framecast", "pub", "s", inputs("numbered"), *arguments)
    await_frame(tmp_path / "slow", 1)
    slow.process.send_signal(signal.SIGSTOP)

    def holder():
        publisher = host.streams()[0]["publishers"][0]
        return publisher["held_back_by"], publisher["lag"]

    # The whole window, and on tcp up to two more frames that are in its socket.
    wait_until(lambda: holder() in [("slow", lag) for lag in (8, 9, 10)], "ls to name it", timeout=30)
    assert f'held back by "slow", {holder()[1]} frames behind' in host.start("framecast", "ls").succeed().out


@each_transport
def test_what_a_killed_worker_had_goes_to_another(host, inputs, tmp_path, transport):
    doomed = host.start("framecast-test-peer", "hoard", "s", "host", transport, "1:1")
    survivor = start_sub(host, tmp_path / "out", "--transport", transport, "--group", "pool")
    arguments = ["--wait-for", 2, "--stall-limit", 600, "--json"]
    publisher = host.start("framecast", "pub", "s", inputs("numbered"), *arguments)
    wait_until(lambda: doomed.out, "the doomed worker to take a frame")
    doomed.process.kill()
    (group,) = publisher.succeed().json()["groups"]
    assert (group["delivered"], group["lost"]) == (NUMBERED_FRAMES, 0)
    assert survivor.succeed().json()["redelivered"] == group["redelivered"] >= 1
    assert sorted(numbers_in(tmp_path / "out")) == list(range(NUMBERED_FRAMES))


def test_publishing_pauses_until_a_killed_recorder_is_replaced(host, tmp_path):
    viewer = start_sub(host, tmp_path / "viewer")
    recorder = start_sub(host, tmp_path / "recorder")
    camera = Camera(host, "s", "--require", "recorder", "--wait-for-name", "viewer")
    camera.send([0])
    await_frame(tmp_path / "recorder", 0)

    def released():
        (stream,) = host.streams()
        return stream["publishers"][0]["frames"] == 1 and not any(one["lag"] for one in stream["subscribers"])

    # A frame is written before it is released, and until then it is owed to the successor.
    wait_until(released, "the publisher to hear of the release")
    recorder.process.kill()
    wait_until(lambda: "which is required and missing" in host.start("framecast", "ls").succeed().out, "ls")
    camera.send([1, 2])
    time.sleep(0.3)
    assert numbers_in(tmp_path / "viewer") == [0]
    recorder = start_sub(host, tmp_path / "recorder", "--force")
    assert camera.finish()["dropped_subscribers"] == 1
    assert (recorder.wait(), viewer.wait()) == (0, 0)
    assert numbers_in(tmp_path / "recorder") == [1, 2]


@each_lossy_delivery
def test_a_reader_behind_a_throttled_link_does_not_slow_the_publisher(make_network, tmp_path, delivery):
    network = make_network(3)
    first, second, third = network.hosts
    words, frames, rate = 125_000, 200, 40  # 160 Mb/s for 5 s, into a link of 10.
    np.save(tmp_path / "in.npy", numbered(range(frames), words))
    network.throttle(3, "10mbit")
    recorder = second.start("framecast", "sub", "s", "--json")
    viewer = start_sub(third, tmp_path / "viewer", "--delivery", delivery)
    arguments = ["--wait-for", 2, "--rate", rate, "--slots", 8, "--json"]
    publisher = first.start("framecast", "pub", "s", tmp_path / "in.npy", *arguments)
    assert publisher.succeed().json()["dropped_subscribers"] == 0
    recorded = recorder.succeed().json()
    print(f"{frames} frames at {rate} Hz took {recorded['seconds']:.3f} s")
    assert recorded["delivered"] == frames
    assert recorded["seconds"] < 2 * frames / rate  # At the viewer's pace it would be 16 times.
    result = viewer.succeed().json()
    print(result)
    assert result["published"] == result["delivered"] + result["skipped"] + result["lost"] == frames
    assert result["delivered"] == len(numbers_in(tmp_path / "viewer", words)) > 0
    assert "completes too few multicast frames" in result["path"]["why"]


@pytest.mark.parametrize(
    ("match", "why"),
    [
        ("ip daddr 239.0.0.0/8", "its multicast does not arrive"),
        ("ip daddr 239.0.0.0/8 ip length > 1000", "do not"),
    ],
    ids=["all", "large"],
)
def test_a_subscriber_that_multicast_does_not_reach_gets_everything_by_tcp(
    make_network, inputs, tmp_path, match, why
):
    network = make_network(2)
    network.drop(match)
    first, second = network.hosts
    subscriber = start_sub(second, tmp_path / "out")
    first.await_subscribers(1)
    first.start("framecast", "pub", "s", inputs("numbered")).succeed()
    result = subscriber.succeed().json()
    assert result["transport"] == "tcp"
    assert why in result["path"]["why"]
    assert why in subscriber.err
    assert numbers_in(tmp_path / "out") == list(range(NUMBERED_FRAMES))


def test_multicast_that_stops_mid_stream_costs_no_frame(make_network, inputs, tmp_path):
    network = make_network(2)
    first, second = network.hosts
    subscriber = start_sub(second, tmp_path / "out")
    arguments = ["--wait-for", 1, "--rate", 100, "--loop", 3, "--slots", 16, "--json"]
    publisher = first.start("framecast", "pub", "s", inputs("numbered"), *arguments)
    await_frame(tmp_path / "out", 5)
    network.drop("ip daddr 239.0.0.0/8")
    assert publisher.succeed().json()["dropped_subscribers"] == 0
    result = subscriber.succeed().json()
    assert result["transport"] == "tcp"
    assert result["fragments"] > 0
    assert "its multicast stopped arriving" in subscriber.err
    assert numbers_in(tmp_path / "out") == 3 * list(range(NUMBERED_FRAMES))
