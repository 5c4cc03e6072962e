"""The proxy's benchmark at a tiny scale, where only what is not a time can be held to a target."""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import ENVIRONMENT, PATIENCE, model_path

BENCH = Path(__file__).parents[2] / "tools/bench/serve/bench_serve.py"


def test_benchmark_prints_every_row_and_its_misses_and_leaves_nothing(tmp_path: Path) -> None:
    words = ["--kvkeep", os.environ["KVKEEP"], "--model", model_path("llama-narrow")]
    words += ["--server", Path(os.environ["LLAMA_BIN"], "llama-server"), "--dir", tmp_path]
    words += ["--tokens", 512, "--rounds", 1, "--turns", 1, "--", "--threads", 1]
    done = subprocess.run(
        [sys.executable, BENCH, *map(str, words)],
        capture_output=True,
        text=True,
        env=ENVIRONMENT,
        timeout=2 * PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    verdicts = dict(re.findall(r"^\| (.+?) \|.*: (met|MISSED) \|$", done.stdout, re.MULTILINE))
    assert len(verdicts) == 5
    # A tiny model computes its prompt about as fast as it is restored.
    assert verdicts["After a restart, the same prompt"] == "MISSED"
    assert re.findall(r"^\| (\d+) \|", done.stdout, re.MULTILINE) == ["64", "256", "512"]
    assert "the heap grows by" in done.stdout
    assert list(tmp_path.iterdir()) == []
