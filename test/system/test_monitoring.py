"""Metrics, as a real Prometheus scrapes them; top; and NVTX ranges."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios
import urllib.parse

import pytest
from actors import GPU_MEMORY, film, watch
from conftest import cannot_run
from testbed import BIN, CONTROL, ROOT, SERVERS, start_daemon, wait_until

METRICS = "http://127.0.0.1:9461/metrics"
ODD_NAME = 'a"b\\c\n\x1b[2J'


@pytest.fixture
def busy(make_network, inputs):
    """A stream over a lossy network, with a viewer, and a lossless reader whose output is never read."""
    network = make_network(2)
    network.daemon.signal(signal.SIGTERM)
    network.daemon.succeed()
    first, second = network.hosts
    start_daemon(first, CONTROL, "--insecure", "--metrics", "127.0.0.1:9461")
    network.drop("meta l4proto udp numgen random mod 100 < 5")
    for stream in ("fast", "slow"):
        second.start("framecast", "sub", stream, "--name", "recorder")
    first.start("framecast", "sub", "fast", "--name", ODD_NAME, "--delivery", "latest")
    os.mkfifo(network.file("clog"))
    unread = os.open(network.file("clog"), os.O_RDWR)
    first.start("framecast", "sub", "slow", "--name", "sloth", "--out", network.file("clog"), "--force")
    for stream in ("fast", "slow"):
        options = [
            "--loop",
            0,
            "--rate",
            200,
            "--slots",
            16,
            "--wait-for",
            2,
            "--stall-limit",
            600,
            "--name",
            "camera",
        ]
        first.start("framecast", "pub", stream, inputs("1KiB"), *options)
    wait_until(lambda: 'subscriber="sloth"} 1' in first.fetch(METRICS), "the stream to be held back")
    yield first
    os.close(unread)


def test_prometheus_scrapes_every_metric_that_the_dashboard_and_the_alerts_use(busy, tmp_path):
    config = (ROOT / "deploy/prometheus/prometheus.yml").read_text()
    for old, new in {
        "15s": "1s",
        "framecastd:": "127.0.0.1:",
        "alerts.yml": f"{ROOT}/deploy/prometheus/alerts.yml",
    }.items():
        config = config.replace(old, new)
    (tmp_path / "prometheus.yml").write_text(config)
    busy.start(
        SERVERS / "prometheus",
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/tsdb",
        "--web.listen-address=127.0.0.1:9090",
    )

    def query(expression):
        answer = busy.fetch(
            "http://127.0.0.1:9090/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        )
        return json.loads(answer)["data"]["result"] if answer else []

    wait_until(
        lambda: query('count_over_time(framecast_subscriber_repairs_total{subscriber="recorder"}[1m]) > 3'),
        "scrapes",
        90,
    )
    for panel in json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]:
        assert query(
            panel["targets"][0]["expr"].replace("$stream", ".*").replace("$__rate_interval", "1m")
        ), panel["title"]
    alerts = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    with_tls = {"framecast_daemon_certificate_expiry_seconds"}  # test_sealing.py scrapes it.
    assert set(re.findall(r"framecast_\w+", alerts)) - with_tls <= {
        one["metric"]["__name__"] for one in query('{job="framecast"}')
    }
    (alert,) = query('ALERTS{alertname="FramecastHeldBack", stream="slow"}')
    assert alert["metric"]["subscriber"] == "sloth"
    assert query('framecast_subscriber_lag_frames{subscriber="sloth"} >= 8')
    assert query('framecast_subscriber_repairs_total{subscriber="recorder", stream="fast"} > 0')
    assert not query("framecast_subscriber_lost_frames_total > 0")
    paths = {
        (one["metric"]["subscriber"], one["metric"]["transport"])
        for one in query("framecast_subscriber_path")
    }
    assert paths == {("recorder", "udp"), ("sloth", "local"), (r"a\"b\\c\n\x1b[2J", "local")}

    text = busy.fetch(METRICS)
    assert "\x1b" not in text
    subprocess.run([SERVERS / "promtool", "check", "metrics"], input=text, text=True, check=True)
    documented = (ROOT / "docs/monitoring.md").read_text()
    for name in re.findall(r"# TYPE framecast_[a-z]+_(\w+)", text):
        assert f"`{name}`" in documented


def test_frames_that_no_worker_finished_reach_the_metrics(bare_host, inputs):
    bare_host.control = "127.0.0.1:7461"
    start_daemon(bare_host, bare_host.control, "--metrics", "127.0.0.1:9461")
    worker = bare_host.start("framecast-test-peer", "hoard", "s", "host", "local", "1:1")
    options = ["--loop", 0, "--rate", 50, "--wait-for", 1, "--stall-limit", 2]
    bare_host.start("framecast", "pub", "s", inputs("numbered"), *options)
    wait_until(lambda: worker.out, "the worker to take a frame")
    worker.process.kill()
    some = re.compile(r"publisher_given_up_frames_total\{.*\} [1-9]")
    wait_until(lambda: some.search(bare_host.fetch(METRICS)), "the loss to be reported")


def test_top_names_the_slow_subscriber(busy):
    view = busy.start("framecast", "top", "--count", 2).succeed().out.split("\n\n")[1].splitlines()
    assert re.fullmatch(r'slow: held back by "sloth", \d+ frames behind', view[1])
    assert [line.split()[1] for line in view if line.endswith("SLOW")] == ["sloth"]
    fast = {line.split()[1]: line.split() for line in view[view.index("fast") + 1 :]}
    assert set(fast) == {"camera", "recorder", r"a\"b\\c\n\x1b[2J"}
    assert fast["recorder"][3] == "udp"
    assert float(fast["recorder"][4]) > 0


def test_top_fits_a_terminal_and_ends_at_ctrl_c(host):
    for number in range(6):
        watch(host, stream=f"s{number}")
    host.await_subscribers(6)
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 8, 40, 0, 0))
    command = [*host.enter, BIN / "framecast", "top", "--control", host.control, "--interval", "0.1"]
    with subprocess.Popen(command, stdout=terminal) as top:
        os.close(terminal)
        text = ""
        while text.count("\x1b[H") < 2:
            text += os.read(screen, 4096).decode()
        top.send_signal(signal.SIGINT)
    os.close(screen)
    assert top.returncode == 0
    lines = text.split("\x1b[H\x1b[J")[1].splitlines()
    assert len(lines) == 7
    assert lines[-1] == "and 7 more lines"
    assert max(map(len, lines)) == 40


@pytest.mark.parametrize("memory", [GPU_MEMORY, "host"])
def test_the_gpu_path_alone_has_nvtx_ranges_named_by_stream(host, memory):
    profiler = BIN / "framecast-test-profiler.so"
    if not profiler.exists():
        cannot_run("NVTX needs a build with CUDA")
    host.environment = {"NVTX_INJECTION64_PATH": str(profiler)}
    camera = film(host, stream="camera/a", memory=memory)
    viewer = watch(host, stream="camera/a", memory=memory, transport="udp").await_frames()
    ranges = set(re.findall("range: (.*)", camera.job.err + viewer.job.err))
    expected = {f"{action} camera/a" for action in ("publish", "send", "receive", "release")}
    assert ranges == (set() if memory == "host" else expected)
