"""Runs the code in the README and the tutorial, with the packages."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from testbed import ROOT

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//) (\S+\.\w+)\n")
PARTS = re.split(r"^## (.*)\n", (ROOT / "docs/tutorial.md").read_text(), flags=re.MULTILINE)
TUTORIAL = dict(zip(PARTS[1::2], PARTS[2::2], strict=True))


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


@pytest.mark.parametrize("title", TUTORIAL)
def test_the_tutorial(shell, tmp_path, title):
    """A block that starts with a file name is saved, an `sh` one run, and a `text` one expected."""
    script, expected = "", []
    for language, code in BLOCK.findall(TUTORIAL[title]):
        if language == "sh":
            script += code
        elif language == "text":
            expected += code.splitlines()
        else:
            (tmp_path / FILE_NAME.match(code)[1]).write_text(code)
    said = shell(script).splitlines()
    assert expected
    for line in expected:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, one) for one in said), said


@pytest.mark.torch
def test_the_readme(shell, tmp_path):
    """All but the blocks of ./dev, which is what runs this."""
    blocks = [block for block in BLOCK.findall((ROOT / "README.md").read_text()) if "./dev" not in block[1]]
    assert [language for language, _ in blocks] == ["sh", "python", "cpp"]
    (_, commands), (_, python), (_, cpp) = blocks
    np.save(tmp_path / "frames.npy", np.arange(60).reshape(5, 3, 4))
    shell(commands)
    assert (tmp_path / "copy.npy").read_bytes() == (tmp_path / "frames.npy").read_bytes()
    (tmp_path / "readme.py").write_text(python)
    assert shell("python readme.py") == "42.0\n"
    (tmp_path / "readme.cpp").write_text(cpp)
    assert shell("g++ -std=c++20 readme.cpp $(pkg-config --cflags --libs framecast); ./a.out") == "42\n"
