"""Runs the commands of docs/troubleshooting.md on a real cache, and compares what they print."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np

from caches import put, real
from harness import PATIENCE, Store, command_line

GUIDE = Path(__file__).parents[2] / "docs" / "troubleshooting.md"

# Those of SmolLM2's tokens that the guide shows.
VOCABULARY = {
    "Ġare": 359,
    "Ġa": 253,
    "Ġhelpful": 5356,
    "Ġassistant": 11173,
    ".": 30,
    "ĠAnswer": 19842,
    "Ġin": 281,
    "Ġone": 582,
    "Ġsentence": 6330,
    "<|im_end|>": 2,
    "Ċ": 198,
    "<|im_start|>": 1,
    "user": 4093,
    "What": 1780,
    "Âł": 15442,
    "sentence": 28205,
}


def spread(tensors, layer, position, change):
    """A fault in one layer reaches the later ones, at that token and all that follow."""
    for name, tensor in tensors.items():
        if name != "tokens" and int(name.split(".")[1]) > layer:
            tensor[:, position:] = change(tensor[:, position:].astype(np.float32))
    return tensors


def fill(store):
    poisoned = spread(real(), 27, 31, lambda rows: rows * np.nan)
    poisoned["layers.27.values"][1, 31, 40] = np.inf
    drifted = spread(real(), 26, 12, lambda rows: rows * 1.01)
    drifted = spread(drifted, -1, 25, lambda rows: rows[:, ::-1])
    drifted["tokens"][25:] = drifted["tokens"][:24:-1].copy()
    retyped = spread(real(), -1, 12, lambda rows: rows[:, ::-1])
    retyped["tokens"][12:] = [VOCABULARY["Âł"], VOCABULARY["sentence"], *real()["tokens"][13:-1]]
    long = {name: np.tile(x, 8 if name == "tokens" else (1, 8, 1)) for name, x in real().items()}
    for name, tensors in {
        "book": long,
        "chat": poisoned,
        "run-1": real(),
        "run-2": drifted,
        "run-3": retyped,
    }.items():
        put(store, name, tensors)
    store.ok("fork", "book", "book-draft", "--at", 280)
    (folder := store.path.with_name("smollm2")).mkdir()
    tokenizer = {"model": {"vocab": VOCABULARY}, "decoder": {"type": "ByteLevel"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def pattern_of(shown):
    """A line of "..." stands for any lines, and the widths of columns do not matter."""
    lines = [r"(.*\n)*" if text == "..." else re.escape(text + "\n") for text in squeezed(shown)]
    return "".join(lines)


def squeezed(text):
    text = re.sub(r"just now|\d+ \w+ ago", "AGE", text)
    text = re.sub(r"revision \d+", "REVISION", text)
    # What LMDB's pages and kvkeep's records add to the data depends on the machine.
    text = re.sub(r"[\d.]+ [KM]iB", "SIZE", text)
    return [" ".join(line.split()) for line in text.splitlines()]


def test_guide_is_true(tmp_path):
    fill(store := Store(tmp_path / "cache"))
    size = (data := tmp_path / "cache/data.mdb").stat().st_blocks
    blocks = "".join(re.findall(r"```console\n(.*?)```", GUIDE.read_text(), re.DOTALL))
    path = f"{Path(command_line()[0]).parent}{os.pathsep}{os.environ['PATH']}"
    for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]:
        command, shown = step.split("\n", 1)
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        printed = done.stdout + done.stderr
        lines = "".join(text + "\n" for text in squeezed(printed))
        assert re.fullmatch(pattern_of(shown), lines), f"$ {command}\n{printed}"
        assert done.returncode == (1 if "kvkeep: " in shown else 0)
    assert store.names() == ["book-small", "chat", "run-1", "run-2", "run-3"]
    assert data.stat().st_blocks < 0.8 * size
