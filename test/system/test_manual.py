"""Runs the code in the README and the tutorial with the packages, and that of the first release's manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import BLOCK, follow, sections_of
from testbed import BIN, ROOT

FIRST = ROOT / "test/fixtures/release-1"
SECTIONS = {
    f"{release}: {title}": text
    for release, page in {"now": ROOT / "docs/tutorial.md", "first release": FIRST / "tutorial.md"}.items()
    for title, text in sections_of(page).items()
    if "```" in text
}
COMPILE = "g++ -std=c++20 {} $(pkg-config --cflags --libs framecast)"


@pytest.fixture
def shell(request, bare_host, unpacked_deb, tmp_path):
    def run(script):
        path, linked = [unpacked_deb / "bin", Path(sys.executable).parent, os.environ["PATH"]], ""
        if "nvcc" in script:
            nvcc = request.getfixturevalue("nvcc")
            path, linked = [nvcc.parent, *path], nvcc.parents[1] / "lib"
        job = bare_host.script(
            script,
            tmp_path,
            PATH=":".join(map(str, path)),
            CMAKE_PREFIX_PATH=unpacked_deb,
            PKG_CONFIG_PATH=unpacked_deb / "lib/pkgconfig",
            LD_LIBRARY_PATH=unpacked_deb / "lib",
            LIBRARY_PATH=linked,
            CUDA_VISIBLE_DEVICES="",  # The manual shows the output with no GPU. test-gpu runs it with one.
            PYTHONUNBUFFERED="",  # Or the lines of two programs could mix.
        )
        return job.succeed().out

    return run


@pytest.mark.parametrize("title", SECTIONS)
def test_the_tutorial(shell, tmp_path, title):
    follow(SECTIONS[title], tmp_path, shell)


@pytest.mark.torch
@pytest.mark.parametrize("folder", [ROOT, FIRST], ids=["now", "first release"])
def test_the_readme(shell, tmp_path, folder):
    """All but the blocks of ./dev, which is what runs this."""
    blocks = [block for block in BLOCK.findall((folder / "README.md").read_text()) if "./dev" not in block[1]]
    assert [language for language, _ in blocks] == ["sh", "python", "cpp"]
    (_, commands), (_, python), (_, cpp) = blocks
    np.save(tmp_path / "frames.npy", np.arange(60).reshape(5, 3, 4))
    shell(commands)
    assert (tmp_path / "copy.npy").read_bytes() == (tmp_path / "frames.npy").read_bytes()
    (tmp_path / "readme.py").write_text(python)
    assert shell("python readme.py") == "42.0\n"
    (tmp_path / "readme.cpp").write_text(cpp)
    assert shell(COMPILE.format("readme.cpp") + "; ./a.out") == "42\n"


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("python $EXAMPLES/hello.py", "frame 0: 2073600 pixels of 42"),
        (COMPILE.format("$EXAMPLES/hello.cpp") + "; ./a.out", "frame 0: 2073600 pixels of 42"),
        ("$EXAMPLES/theatre/run.sh", "recorder: 200 of 200 frames, each with the right tip"),
        ("$EXAMPLES/detector/run.sh", "collector: all 300 results of 2 runs are right; worker 0 died"),
        (
            COMPILE.format("$EXAMPLES/correlator/main.cpp -o framecast-correlator")
            + "; PATH=.:$PATH $EXAMPLES/correlator/run.sh",
            "480 of 512 frames aligned: right",
        ),
        (COMPILE.format(FIRST / "pages.cpp") + "; ./a.out", "1 9\nok 42\n1.5\n"),
        pytest.param(
            f"python {FIRST}/pages.py",
            "[7]\n9 b'header' [2.0, 2.0, 2.0, 2.0]\n[[5, 5, 5], [5, 5, 5]]\n3\n"
            "[[4.0, 0.0, 0.0, 0.0]]\nb'GAINS'\n",
            marks=pytest.mark.torch,
        ),
    ],
    ids=["hello.py", "hello.cpp", "theatre", "detector", "correlator", "C++ pages", "Python pages"],
)
def test_a_program_of_the_first_release(shell, script, verdict):
    assert verdict in shell(f"EXAMPLES={FIRST}/examples; {script}")


def test_the_first_releases_commands_replay_its_recording(shell, tmp_path):
    """Its script for payloads then reads the same from a new recording, as these frames are no images."""
    (tmp_path / "payloads.py").write_text("""
import sys
from mcap.reader import make_reader

for _, channel, message in make_reader(open(sys.argv[1], "rb")).iter_messages(topics=[sys.argv[2]]):
    print(message.data[int.from_bytes(message.data[:4], "little") :])
""")
    saved = ROOT / "test/fixtures/recording-1.mcap"
    shell(f"""
        framecast record old/lidar --out run.mcap &
        framecast replay {saved} --wait-for 1 --speed max --stream lidar --prefix old/ || true
        wait""")
    assert shell("python payloads.py run.mcap old/lidar") == shell(f"python payloads.py {saved} lidar") != ""


def test_a_publisher_that_only_goes_out_of_scope_warns_of_frames_that_it_still_owed(shell, tmp_path):
    (tmp_path / "owing.cpp").write_text("""
        #include <framecast/framecast.hpp>
        using namespace std::chrono_literals;
        int main() {
          auto client = framecast::Client::connect();
          auto camera = client.publisher("s", {.shape = {1}, .stall_limit = 100ms, .required = {"keeper"}});
          auto keeper = client.subscriber("s", {.name = "keeper"});
          camera.publish(*camera.acquire(30s));
          keeper.abort();
        }""")
    last = shell(COMPILE.format("owing.cpp") + "; ./a.out 2>&1").splitlines()[-1]
    assert re.search('(ended without|were not sent, as) its required subscriber "keeper"', last)


def test_the_reference_is_that_of_the_headers_docstrings_and_commands(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/reference.py", BIN, tmp_path], check=True)
    for made in tmp_path.iterdir():
        assert made.read_text() == (ROOT / "docs/api" / made.name).read_text(), "run ./dev format"
    assert len(list(tmp_path.iterdir())) == 4


def anchors_in(page):
    prose = BLOCK.sub("", page.read_text())
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_in_the_manual_leads_somewhere():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "examples/README.md"]
    broken = []
    for page in [*pages, *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
