import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import Store, command_line, counting, ok, refused

COMMANDS = ["append", "dump", "trim", "verify", "ls", "show", "rm", "rename", "import", "export"]
COMMANDS += ["fork", "match", "checkpoint", "checkpoints", "budget", "pin", "unpin", "gc"]
COMMANDS += ["compact", "backup", "stats", "diff", "convert"]
COMMANDS += ["report", "serve", "push", "pull", "remote-ls", "remote-rm", "remote-gc"]
GUIDE = Path(__file__).parents[2] / "docs" / "tool.md"


def test_version_is_printed_in_both_forms():
    version = json.loads(ok("--version", "--json"))["version"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert ok("--version") == f"kvkeep {version}\n"


def test_overview_lists_every_command():
    overview = ok("help")
    assert overview == ok("--help") == ok("-h")
    assert re.findall(r"^  ([\w-]+)  ", overview, re.MULTILINE) == [*COMMANDS, "help"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_fits_a_terminal(command):
    text = ok(command, "--help")
    assert text == ok("help", command) == ok(command, "-h")
    assert f"kvkeep {command} " in text.split("Example:")[1]
    assert max(map(len, text.splitlines())) <= 80


def test_examples_in_the_help_work(tmp_path):
    examples = {topic["name"]: topic["example"] for topic in json.loads(ok("help", "--json"))}
    path = f"{Path(command_line()[0]).parent}{os.pathsep}{os.environ['PATH']}"
    order = (
        "append fork match checkpoint checkpoints budget pin unpin gc compact backup "
        "report stats diff convert dump trim verify ls show export import rename append rm help"
    )
    # tests/remote and tests/serve run the others, against servers of their own.
    assert {*order.split(), "serve"} == {name for name in examples if "s3://" not in examples[name]}
    script = "\n".join(examples[name] for name in order.split())
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert Store(tmp_path / "cache").names() == ["copy", "monday", "retry", "small"]


def test_guide_to_the_tool_names_every_command():
    assert set(COMMANDS) <= set(re.findall(r"`([\w-]+)`", GUIDE.read_text()))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("apend", "append"), ("dmup", "dump"), ("list", "ls"), ("sl", "ls"), ("ver", "verify")],
)
def test_mistyped_command_suggests_the_nearest(typed, meant):
    assert f'did you mean "{meant}"?' in refused(typed, code=2)


def test_unrelated_word_suggests_nothing():
    assert "did you mean" not in refused("banana", code=2)


def test_no_command_is_wrong_usage():
    assert "kvkeep --help" in refused(code=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("append", "missing its SESSION"),
        ("append s a b", '"b" is one argument too many'),
        ("append s --window 0", "--window: must be 1 or more, not 0"),
        ("append s --window -3", "must be 1 or more, not -3"),
        ("append s --window 1.5", "not a whole number"),
        ("append s --window=", "not a whole number"),
        ("append s --window 99999999999999999999", "too large"),
        ("append s --window", "--window needs a value"),
        ("append s --windw 3", 'did you mean "--window"?'),
        ("append s --win 3", 'did you mean "--window"?'),
        ("append s --stream=yes", "takes no value"),
        ("append s --sinks -1", "must be 0 or more"),
        ("append s --dtype float", "bf16"),
        ("append s --durability fast", "durable, relaxed or none"),
        ("append s --timeout nan", "seconds"),
        ("append s --timeout -1", "seconds"),
        ("append s --mode 999", "octal"),
        ("append s --mode 400", "owner"),
        ("append -odd", "goes after --"),
        ("trim s", "either --keep"),
        ("trim s --keep 0", "must be 1 or more"),
        ("trim s --keep 1 --rewind-to 1", "either --keep"),
        ("trim s --rewind-to 1 --sinks 1", "--sinks goes with --keep"),
        ("trim s --keep 1 --mode 600", "no option --mode"),
        ("dump s --csv --json", "not both"),
        ("dump s --range 5", "not a range"),
        ("dump s --range 5:2", "ends before it begins"),
        ("dump s --range a:2", "not a whole number"),
        ("ls --durability none", "no option --durability"),
        ("verify --into new", "--into goes with --repair"),
        ("verify --finite --repair", "does not remove a NaN"),
        ("diff a b --tolerance -1", "0 or more"),
        ("diff a b --tolerance inf", "0 or more"),
        ("convert a b", "needs --dtype"),
        ("convert a b --dtype i8", "q8_0"),
        ("fork a", "missing its TO"),
        ("match", "needs --model"),
        ("match --model m --field rope", "not KEY=VALUE"),
        ("gc --older-than 30", "not an age"),
        ("gc --max-size 1GB", "powers of 1024"),
        ("gc --max-size -1", "not a size"),
        ("gc --max-size 1.5", "not a size"),
        ("budget 0x10", "not a size"),
        ("budget 99999999T", "too large"),
        ("budget 0", '"none" lifts it'),
        ("checkpoint s --max 1", "2 to 64"),
        ("checkpoint s --drop 1 --label a", "--drop makes none"),
        ("rm", "missing its SESSION"),
        ("export s f --format pickle", "safetensors"),
        ("export s -", "standard output"),
    ],
)
def test_wrong_usage_names_the_cause_and_creates_nothing(store, words, cause):
    message = store.refused(*words.split(), code=2, stdin=counting(0, 1))
    assert cause in message
    assert f"kvkeep {words.split()[0]} --help" in message


def test_options_go_anywhere_and_take_an_equals_sign(store):
    change = ok("append", "--window=2", store.path, "--json", "s", "-", stdin=counting(0, 3))
    assert json.loads(change)["seq_len"] == 2


def test_double_dash_allows_names_that_look_like_options(store):
    store.ok("append", "--", "--json", stdin=counting(0, 1))
    assert store.names() == ["--json"]
