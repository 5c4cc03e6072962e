"""The benchmark's replay, on made-up traces."""

import json
import lzma
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/bench/python/bench_trace.py"


def replay(trace, *budgets):
    command = [sys.executable, SCRIPT, trace, "--apart", "0", "--budgets", *budgets]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def cycle(runs):
    """Twenty conversations of 30 blocks take turns, which is the worst order for LRU."""
    for turn in range(400):
        request = {"timestamp": turn, "input_length": 30 * 512 + 100}
        first = turn % 20 * 1000
        if runs:
            yield request | {"session": turn % 20, "hash_runs": [[first, 100], [first + 500, 141]]}
        else:
            yield request | {"hash_ids": list(range(first, first + 31))}


@pytest.mark.parametrize("runs", [False, True])
def test_replay_gives_both_caches_share_of_the_ideal(tmp_path, runs):
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, cycle(runs)))
    trace = tmp_path / ("trace.xz" if runs else "trace")
    trace.write_bytes(lzma.compress(text.encode()) if runs else text.encode())
    done = replay(trace, "50", "200")
    tight, ample = (line.replace("%", "").split() for line in done.stdout.splitlines()[2:])
    assert ample[:3] == ["200", "100.0", "100.0"]
    assert float(tight[1]) > 30
    assert tight[2] == "0.0"


def test_line_that_is_no_request_is_named(tmp_path):
    (tmp_path / "trace").write_text('\n{"timestamp": 1}\n')
    done = replay(tmp_path / "trace", "50")
    assert (done.returncode, done.stdout) == (1, "")
    assert "line 2 is no request" in done.stderr
