"""Each workload's guide, from end to end: on a GPU, if there is one."""

import os
import runpy
import signal
from pathlib import Path

import framecast
import pytest

ROOT = Path(__file__).parents[2]
follow = runpy.run_path(ROOT / "test/system/manual.py")["follow"]


@pytest.mark.torch
@pytest.mark.parametrize("name", ["cameras", "detector", "telescope"])
def test_a_guide(start, output, tmp_path, name):
    def shell(script):
        settings = {"cwd": tmp_path, "env": {**os.environ, "PYTHONUNBUFFERED": ""}, "start_new_session": True}
        process = start("bash", "-eo", "pipefail", "-c", script, **settings)
        try:
            return output(process)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise

    page = (ROOT / f"docs/guides/{name}.md").read_text()
    said = follow(page[: page.index("## With real")], tmp_path, shell)
    print("\n".join(said))
    assert any(f"on {'cuda' if framecast.cuda_device_count() else 'cpu'}" in line for line in said)
