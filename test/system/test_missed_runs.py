"""A lossless subscriber is told of a run that came and went while it was away, and of no other."""

import signal
import time

import pytest
from numbered import Camera, numbers_in
from testbed import BIN, start_daemon, wait_until

UNHEARD = ("--name", "unheard", "--wait-for", 0)


def host_registry(host, *command):
    job = host.start("env", "FRAMECAST_LOG_LEVEL=info", BIN / "framecast", *command)
    wait_until(lambda: "now hosts the embedded registry" in job.err, "the registry's host")
    return job


def check_told(subscriber, host, file):
    wait_until(lambda: "came and went" in subscriber.err, "a word", timeout=60)
    host.start("framecast", "pub", "s", file).succeed()
    subscriber.lose('"unheard"', "came and went")


def test_a_run_passes_while_a_recorder_is_stopped(host, inputs, tmp_path):
    recorder = host.start("framecast", "record", "s", "--out", tmp_path / "out.mcap")
    host.await_subscribers(1)
    recorder.signal(signal.SIGSTOP)
    time.sleep(2.5)
    host.start("framecast", "pub", "s", inputs("numbered"), *UNHEARD).succeed()
    recorder.signal(signal.SIGCONT)
    check_told(recorder, host, inputs("numbered"))


def test_a_run_passes_at_a_daemon_that_never_knew_the_subscriber(host, inputs):
    subscriber = host.start("framecast", "sub", "s")
    host.await_subscribers(1)
    subscriber.signal(signal.SIGSTOP)
    host.daemon.signal(signal.SIGKILL)
    host.daemon.wait()
    start_daemon(host, host.control)
    host.start("framecast", "pub", "s", inputs("numbered"), *UNHEARD).succeed()
    subscriber.signal(signal.SIGCONT)
    check_told(subscriber, host, inputs("numbered"))


def test_a_run_passes_after_the_daemon_has_given_up_a_host_that_is_cut_off(make_network, inputs):
    network = make_network(2)
    near, far = network.hosts
    subscriber = far.start("framecast", "sub", "s")
    near.await_subscribers(1)
    network.cut_off(2)
    time.sleep(23)  # The daemon closes its connection after 20.
    near.start("framecast", "pub", "s", inputs("numbered"), *UNHEARD).succeed()
    network.drop()
    check_told(subscriber, near, inputs("numbered"))


@pytest.mark.parametrize("hosts_registry", [True, False], ids=["its own", "another's"])
def test_a_run_passes_and_takes_the_embedded_registry_with_it(bare_host, inputs, hosts_registry):
    if hosts_registry:
        subscriber = host_registry(bare_host, "sub", "s")
    else:
        other = host_registry(bare_host, "sub", "other")
        subscriber = bare_host.start("framecast", "sub", "s")
    bare_host.await_subscribers(1 if hosts_registry else 2)
    subscriber.signal(signal.SIGSTOP)
    if not hosts_registry:
        other.signal(signal.SIGKILL)
        other.wait()
    bare_host.start("framecast", "pub", "s", inputs("numbered"), *UNHEARD).succeed()
    subscriber.signal(signal.SIGCONT)
    check_told(subscriber, bare_host, inputs("numbered"))


def test_a_stream_that_ended_meanwhile_does_not_hide_a_run(bare_host, inputs, tmp_path):
    subscriber = host_registry(bare_host, "sub", "s", "--out", tmp_path / "out")
    camera = Camera(bare_host, "s")
    camera.send([0])
    wait_until(lambda: numbers_in(tmp_path / "out"), "a frame")
    subscriber.signal(signal.SIGSTOP)
    camera.finish()
    time.sleep(2.5)
    bare_host.start("framecast", "pub", "s", inputs("numbered"), "--source", 1, *UNHEARD).succeed()
    subscriber.signal(signal.SIGCONT)
    subscriber.lose('"unheard"', "came and went")


def test_a_frozen_daemon_does_not_keep_a_stream_from_its_end(host, tmp_path):
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "out")
    camera = Camera(host, "s")
    camera.send([0])
    wait_until(lambda: numbers_in(tmp_path / "out"), "a frame")
    host.daemon.signal(signal.SIGSTOP)
    time.sleep(3)
    camera.finish()
    subscriber.succeed()


@pytest.mark.parametrize("registry", ["daemon", "embedded"])
def test_earlier_runs_and_other_streams_are_no_loss(bare_host, inputs, registry):
    if registry == "daemon":
        bare_host.control = "127.0.0.1:7461"
        start_daemon(bare_host, bare_host.control)
    else:
        host_registry(bare_host, "sub", "other")
    bare_host.start("framecast", "pub", "s", inputs("1KiB"), *UNHEARD).succeed()
    subscriber = bare_host.start("framecast", "sub", "s", "--json")
    bare_host.await_subscribers(1 if registry == "daemon" else 2)
    subscriber.signal(signal.SIGSTOP)
    bare_host.start("framecast", "pub", "t", inputs("1KiB"), *UNHEARD).succeed()
    time.sleep(5.5)  # Its lease runs out.
    publisher = bare_host.start("framecast", "pub", "s", inputs("1KiB"))
    wait_until(lambda: "0 of 1 subscribers" in publisher.err, "the publisher to wait")
    subscriber.signal(signal.SIGCONT)
    assert (subscriber.succeed().json()["delivered"], subscriber.err) == (300, "")
