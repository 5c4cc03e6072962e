import os
import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings

import kvkeep

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def store(tmp_path):
    with kvkeep.open(tmp_path / "store", durability="none") as opened:
        yield opened


@pytest.fixture
def script(tmp_path):
    """Runs a program in an interpreter of its own, where a crash fails only one test."""

    def run(source):
        path = tmp_path / "program.py"
        path.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, path],
            cwd=tmp_path,
            env=os.environ | {"PYTHONMALLOC": os.environ.get("PYTHONMALLOC", "debug")},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
