"""The files of deploy/, each through the tool that can judge it here."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pki
import pytest
from testbed import BIN, ROOT, SERVERS, start_daemon

DEPLOY = ROOT / "deploy"
TOOLS = Path(sys.executable).parent


def run(*command):
    done = subprocess.run(
        command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=240, check=False
    )
    return done.returncode, done.stdout


def passes(*command):
    status, output = run(*command)
    assert status == 0, output
    return output


def test_promtool_accepts_the_configuration_and_each_alert_fires():
    passes(SERVERS / "promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    cases = ROOT / "test/fixtures/alerts.yml"
    passes(SERVERS / "promtool", "test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    unit = tmp_path / "framecastd.service"
    unit.write_text(
        (DEPLOY / "systemd/framecastd.service").read_text().replace("ExecStart=", f"ExecStart={BIN}/")
    )
    assert "framecastd" not in passes("systemd-analyze", "verify", unit)  # It only warns of an unknown key.
    passes("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    (tmp_path / "etc").mkdir()
    passes("systemd-sysusers", f"--root={tmp_path}", DEPLOY / "systemd/sysusers.conf")
    assert "framecast-users:" in (tmp_path / "etc/group").read_text()


PROBE = """[Unit]
Wants=framecastd.service systemd-sysusers.service
After=framecastd.service
SuccessAction=exit
FailureAction=exit

[Service]
Type=oneshot
StandardOutput=append:/etc/said
Environment=FRAMECAST_CONTROL=127.0.0.1:7461
ExecStart=framecast ls --json
ExecStart=systemctl kill --signal=KILL framecastd
ExecStart=sh -c 'for try in $(seq 20); do sleep 1; framecast ls && exit; done; false'
ExecStart=systemctl show framecastd -p NRestarts -p User
ExecStart=sh -c 'grep Seccomp: /proc/$(systemctl show framecastd -P MainPID)/status'
"""


def test_the_unit_serves_under_systemd_in_its_sandbox_and_comes_back(bare_host, tmp_path):
    root = tmp_path / "root"
    files = {
        "os-release": Path("/etc/os-release").read_text(),
        "machine-id": "1" * 32,
        "framecast/framecastd.toml": "",
        "sysusers.d/framecast.conf": (DEPLOY / "systemd/sysusers.conf").read_text(),
        "systemd/system/framecastd.service": (DEPLOY / "systemd/framecastd.service").read_text(),
        "systemd/system/probe.service": PROBE,
    }
    for name, text in files.items():
        (root / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "etc" / name).write_text(text)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "usr").mkdir()
    (root / "etc/alternatives").mkdir()
    mounts = ["--bind-ro=/usr", "--bind-ro=/etc/alternatives", f"--bind-ro={BIN}:/usr/local/bin"]
    alone = ["--private-network", "--register=no", "--keep-unit", "--console=pipe", "--kill-signal=SIGKILL"]
    boot = ["/usr/lib/systemd/systemd", "--unit=probe.service"]
    bare_host.start("systemd-nspawn", "--quiet", "-D", root, *mounts, *alone, *boot).succeed()
    said = (root / "etc/said").read_text()
    assert all(line in said for line in ('{"streams":[]}', "NRestarts=1", "User=framecast", "Seccomp:\t2")), (
        said
    )


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("compose.yaml", "volumes:"),
        ("kubernetes/daemon.yaml", "ports:"),
        ("kubernetes/subscriber.yaml", "limits:"),
    ],
)
def test_manifests_fit_their_schemas(tmp_path, name, key):
    compose = [TOOLS / "check-jsonschema", "--builtin-schema", "vendor.compose-spec"]
    check = compose if name == "compose.yaml" else [TOOLS / "kubernetes-validate", "--strict"]
    passes(*check, DEPLOY / name)
    (tmp_path / "wrong.yaml").write_text((DEPLOY / name).read_text().replace(key, "x" + key))
    assert run(*check, tmp_path / "wrong.yaml")[0] != 0


def test_the_sample_configuration_serves_and_so_do_its_comments(bare_host, keys, tmp_path):
    folder = shutil.copytree(keys, tmp_path / "etc")
    config = Path(shutil.copy(DEPLOY / "framecastd.toml", folder))
    bare_host.control = "127.0.0.1:7461"
    start_daemon(bare_host, bare_host.control, "--config", config)
    for client in ("camera", "analysis"):
        assert bare_host.streams(*pki.flags(keys, client)) == []
    config.write_text(re.sub(r"^#(?=\w)", "", config.read_text(), flags=re.MULTILINE))
    passes(BIN / "framecastd", "--config", config, "--check")


def test_the_sysctl_file_satisfies_the_doctor(guests):
    guest = guests.hosts[2]

    def buffers():
        findings = guest.start("framecast", "doctor", "--json").succeed().json()["findings"]
        return [one["status"] for one in findings if one["check"] == "socket-buffers"]

    assert buffers() == ["warning"] * 2
    guest.run("/lib/systemd/systemd-sysctl", "--strict", DEPLOY / "sysctl.conf").succeed()
    assert buffers() == ["ok"] * 2


def test_the_image_installs_every_library_that_the_programs_need():
    if "bookworm" not in Path("/etc/os-release").read_text():
        pytest.skip("the image's packages are Debian 12's")
    listed = (
        re.search(r"recommends (.*?)&&", (DEPLOY / "Dockerfile").read_text(), re.DOTALL)[1]
        .replace("\\", "")
        .replace("'", "")
        .split()
    )
    only = [
        f"--no-{kind}" for kind in ("recommends", "suggests", "conflicts", "breaks", "replaces", "enhances")
    ]
    tree = passes("apt-cache", "depends", "--recurse", "--installed", *only, *listed, "apt")
    installed = {line for line in tree.splitlines() if not line.startswith(" ")}
    needed = re.findall(r"NEEDED.*\[(.*)\]", passes("readelf", "-d", BIN / "framecast", BIN / "framecastd"))
    owners = {
        line.split(":")[0]
        for line in passes("dpkg", "-S", *[f"*-linux-gnu/{name}" for name in needed]).splitlines()
    }
    assert owners <= installed
