"""With nothing configured and no daemon."""

import signal

import pytest
from numbered import Camera, numbers_in
from testbed import BIN, wait_until


@pytest.mark.parametrize("first", ["pub", "sub"])
def test_two_terminals_find_each_other_in_either_order(bare_host, inputs, tmp_path, first):
    out = tmp_path / "out.npy"
    commands = {"pub": [inputs("1KiB"), "--wait-for", 1], "sub": ["--out", out]}
    jobs = [bare_host.start("framecast", first, "s", *commands.pop(first))]
    wait_until(bare_host.streams, "the first to register")
    ((second, arguments),) = commands.items()
    jobs.append(bare_host.start("framecast", second, "s", *arguments))
    assert [
        line for job in jobs for line in job.succeed().err.splitlines() if "0 of 1 subscribers" not in line
    ] == []
    assert out.read_bytes() == inputs("1KiB").read_bytes()
    assert bare_host.streams() == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_another_process_takes_the_registry_over(bare_host, tmp_path, ending):
    hosting = bare_host.start("env", "FRAMECAST_LOG_LEVEL=info", BIN / "framecast", "sub", "other")
    wait_until(lambda: "now hosts the embedded registry" in hosting.err, "the first host")
    early = bare_host.start("framecast", "sub", "s", "--out", tmp_path / "early")
    camera = Camera(bare_host, "s", "--wait-for", 1)
    camera.send([0])
    wait_until(lambda: numbers_in(tmp_path / "early"), "a frame")

    hosting.process.send_signal(ending)
    hosting.wait()
    camera.send([1])
    late = bare_host.start("framecast", "sub", "s", "--out", tmp_path / "late")

    def both_are_listed():
        streams = bare_host.streams()
        return [sub["transports"] for stream in streams for sub in stream["subscribers"]] == [["local"]] * 2

    wait_until(both_are_listed, "the new registry to know both")
    camera.send([2])
    assert camera.finish()["dropped_subscribers"] == 0
    early.succeed()
    late.succeed()
    assert numbers_in(tmp_path / "early") == [0, 1, 2]
    assert numbers_in(tmp_path / "late")[-1] == 2


def test_processes_that_start_together_agree_on_one_registry(bare_host, inputs):
    subscribers = [bare_host.start("framecast", "sub", f"s{number}", "--json") for number in range(6)]
    publishers = [
        bare_host.start("framecast", "pub", f"s{number}", inputs("1KiB"), "--wait-for", 1)
        for number in range(6)
    ]
    assert [job.succeed().json()["delivered"] for job in subscribers] == [300] * 6
    assert [job.wait() for job in publishers] == [0] * 6


def test_a_stopped_host_keeps_nobody_out_and_finds_the_others_when_it_goes_on(bare_host, inputs):
    def listed():
        return {stream["name"] for stream in bare_host.streams()}

    hosting = bare_host.start("env", "FRAMECAST_LOG_LEVEL=info", BIN / "framecast", "sub", "own", "--json")
    wait_until(lambda: "now hosts the embedded registry" in hosting.err, "the host")
    early = bare_host.start("framecast", "sub", "s", "--json")
    wait_until(lambda: listed() == {"own", "s"}, "both subscribers")
    hosting.signal(signal.SIGSTOP)
    bare_host.start("framecast", "ls").succeed()
    publisher = bare_host.start("framecast", "pub", "own", inputs("1KiB"))
    wait_until(lambda: listed() == {"own", "s"}, "the early subscriber to move")
    bare_host.start("framecast", "pub", "s", inputs("1KiB")).succeed()
    hosting.signal(signal.SIGCONT)
    publisher.succeed()
    assert [job.succeed().json()["delivered"] for job in (early, hosting)] == [300, 300]


def test_a_publisher_that_takes_over_from_a_stopped_host_waits_for_its_subscribers(bare_host, inputs):
    hosting = bare_host.start("env", "FRAMECAST_LOG_LEVEL=info", BIN / "framecast", "sub", "other")
    wait_until(lambda: "now hosts the embedded registry" in hosting.err, "the host")
    early = bare_host.start("framecast", "sub", "s", "--json")
    bare_host.await_subscribers(2)
    hosting.signal(signal.SIGSTOP)
    bare_host.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 0).succeed()
    assert early.succeed().json()["delivered"] == 300


@pytest.mark.parametrize(
    ("variable", "value", "warning"),
    [
        ("FRAMECAST_TOKEN", "0123456789abcdef" * 2, "credentials but no daemon"),
        ("FRAMECAST_LOG_LEVEL", "verbose", "must be info, warn or off"),
    ],
)
def test_a_setting_that_has_no_effect_is_warned_of(bare_host, variable, value, warning):
    bare_host.environment = {variable: value}
    assert warning in bare_host.start("framecast", "ls").succeed().err
