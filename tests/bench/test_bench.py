"""kvkeep-bench at its tiny scale, which runs every workload and checks every keeper's bytes."""

import json
import os
import signal
import subprocess
import time
from collections import defaultdict
from xml.etree import ElementTree

import pytest

BENCH = os.environ["KVKEEP_BENCH"]
SVG = "{http://www.w3.org/2000/svg}"


def bench(directory, *arguments):
    command = [BENCH, "--tiny", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


class Run:
    def __init__(self, directory):
        self.directory = directory
        self.result = bench(directory, "--json=r.json", "--chart=r.svg", "--markdown=r.md")
        assert self.result.returncode == 0, self.result.stderr
        self.report = json.loads((directory / "r.json").read_text())
        self.rows = self.report["rows"]

    def find(self, workload, against):
        return [
            row
            for row in self.rows
            if workload in row["workload"] and row["against"]["name"] == against
        ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("bench"))


def test_two_readers_are_held_to_the_scaling_of_memcpy(run):
    (copying,) = run.find("Two copying", "one of memcpy")
    (reading,) = run.find("Two reading", "one reader")
    assert reading["at_least"] == pytest.approx(min(1.6, copying["ratio"]), rel=1e-4)


def test_cold_rows_are_there_unless_the_files_live_in_memory(run):
    in_memory = run.report["hardware"]["file_system"] in ("tmpfs", "ramfs")
    assert ("cold restores are left out" in run.result.stderr) == in_memory
    assert len(run.find("Cold restore", "flat file")) == (0 if in_memory else 1)
    assert len(run.find("bytes read cold", "1,000")) == (0 if in_memory else 1)
    assert len(run.find("drop its session", "its size")) == (0 if in_memory else 1)


@pytest.mark.parametrize(
    ("workload", "against"),
    [
        ("sessions, warm", "1,000"),
        ("Evicting save", "with none"),
        ("share their blocks", "one"),
        ("another writer", "the whole gc"),
        ("size of the files", "before"),
        ("disk taken", "before"),
        ("Resume beside", "the write"),
        ("between turns", "without"),
        ("saves of mixed sizes", "budget"),
    ],
)
def test_upkeep_of_a_store_is_held_to_a_target(run, workload, against):
    (row,) = run.find(workload, against)
    assert "at_most" in row


def test_verdicts_follow_from_the_figures(run):
    for row in run.rows:
        own, other = row["measured"], row["against"]
        assert 0 < own["low"] <= own["median"] <= own["high"]
        ratio = own["median"] / other["median"]
        if "lost" in row and own["unit"] == "seconds":
            ratio = 1 / ratio
        assert row["ratio"] == pytest.approx(ratio, rel=1e-4)
        # The file's numbers are rounded, so a tie could go either way.
        if "lost" in row and row["ratio"] != 1:
            assert row["lost"] == (row["ratio"] < 1)
        if "met" in row and row["ratio"] not in (row.get("at_least"), row.get("at_most")):
            within = row.get("at_least", 0) <= row["ratio"] <= row.get("at_most", float("inf"))
            assert row["met"] == within


def test_report_says_how_and_where_it_was_measured(run):
    assert run.report["hardware"]["cores"] == os.cpu_count()
    assert all(run.report["versions"][name] for name in ("kvkeep", "lmdb", "sqlite", "rocksdb"))
    assert run.report["scale"] == "tiny"
    assert run.report["parameters"]["step.rounds"] == 1


def test_tables_have_every_row(run):
    printed = run.result.stdout.splitlines()[1:]
    markdown = (run.directory / "r.md").read_text().splitlines()[2:]
    for row, *lines in zip(run.rows, printed, markdown, strict=True):
        for line in lines:
            assert row["workload"] in line
            assert ("MISSED" in line) == (row.get("met") is False)
            assert (f"lost to {row['against']['name']}" in line) == row.get("lost", False)


def test_chart_has_a_bar_for_each_row_on_its_side_of_the_target(run):
    shapes = ElementTree.parse(run.directory / "r.svg").iter(f"{SVG}rect")
    bars = [shape for shape in shapes if shape.get("class", "").startswith("bar ")]
    starts = defaultdict(set)
    for row, bar in zip(run.rows, bars, strict=True):
        kind = {True: "met", False: "missed", None: "plain"}[row.get("met")]
        assert bar.get("class") == f"bar {kind}"
        starts[kind].add(float(bar.get("x")))
    (target,) = starts["met"]
    assert max(starts["missed"]) < target


def test_only_the_reports_are_left(run):
    assert sorted(path.name for path in run.directory.iterdir()) == ["r.json", "r.md", "r.svg"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_scratch_is_removed_after_a_signal(tmp_path, how):
    command = [BENCH, "--dir", tmp_path, "background"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        while process.poll() is None and not list(tmp_path.glob("*/*/data.mdb")):
            time.sleep(0.01)
        os.killpg(process.pid, how)
        process.communicate()
    assert process.returncode == -how
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["sprint"], 2, 'no workload "sprint"'),
        (["--dir=missing"], 1, "cannot make a directory in missing"),
        (["--chart=missing/r.svg"], 1, "cannot write missing/r.svg"),
    ],
)
def test_mistake_is_refused_before_any_work(tmp_path, arguments, status, message):
    result = bench(tmp_path, *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []
