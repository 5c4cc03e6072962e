"""The arithmetic and the verdicts of the benchmark of vLLM, on times that are made up."""

import re
import sys
from collections import Counter
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/bench/vllm"))

from vllm_report import AGAIN, DISK, FORGOTTEN, OWN, RESTART, Record, cost, report
from vllm_server import Answer, parse_counters


def record(reused, first_token, drain=0.0, skipped=0, saved=1):
    answers = [Answer(first_token, "text", 600, reused)]
    return Record(
        trace=answers,
        resumed=answers,
        loads={row: [first_token] for row in [RESTART, AGAIN, DISK, FORGOTTEN, OWN]},
        batches=[1.0, 1.0],
        drains=[drain, drain],
        skipped=skipped,
        starts=[30.0],
        counters=Counter({"saves saved": saved}),
    )


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, None),
        ({"reused": 512}, "More tokens"),
        ({"first_token": 0.121}, "under half"),
        ({"drain": 0.03}, "A cost under 2%"),
        ({"skipped": 1}, "1 saves skipped"),
        ({"saved": 0}, "0 saves skipped"),
    ],
)
def test_each_target_is_missed_by_its_own_figure(change, missed):
    ours = record(**{"reused": 599, "first_token": 0.119, "drain": 0.01} | change)
    records = {"bare": record(0, 0.1), "lmcache": record(512, 0.14), "kvkeep": ours}
    verdicts = re.findall(r"^(.*): (met|MISSED)$", report(records, "model", 513), re.MULTILINE)
    assert len(verdicts) == 4
    misses = [target for target, verdict in verdicts if verdict == "MISSED"]
    assert [missed in target for target in misses] == ([True] if missed else [])


def test_noise_that_both_turns_share_does_not_widen_the_interval():
    bare = [1.0, 2.0, 3.0, 4.0]
    assert cost(bare, [1.25 * seconds for seconds in bare]) == pytest.approx((0.2, 0.2, 0.2))
    # Student's t is 3.182, and the standard error 0.2887 s, of a mean of 2.5.
    assert cost(bare, [1.5, 1.5, 3.5, 3.5]) == pytest.approx((0, -0.367, 0.367), abs=0.005)


def test_counters_are_summed_over_engines_by_result():
    metrics = """\
# HELP vllm:kvkeep_saves_total Saves.
vllm:kvkeep_saves_total{engine="0",result="skipped"} 2.0
vllm:kvkeep_saves_total{engine="1",result="skipped"} 1.0
vllm:kvkeep_saves_created{engine="0",result="skipped"} 1.7e+09
vllm:kvkeep_saved_bytes_total{engine="0",model_name="a folder/b"} 1.5e+06
vllm:prompt_tokens_total{engine="0"} 9.0
"""
    assert parse_counters(metrics) == {"saves skipped": 3, "saved_bytes": 1_500_000}
