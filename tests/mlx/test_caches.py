"""The real mlx-lm goes on from what kvkeep exports as it would have from its own cache."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from engine import Talk, mx, numbers

IN, OUT = "in.safetensors", "out.safetensors"
OTHER = {"0.31": "0.32", "0.32": "0.31"}
ONWARD = [[1] * 11 + [3], [3, 1, 1]]  # a ring takes one token in place, and several by copying

# The model, its steps, and the bits of its full layers.
CASES = {
    "plain": ({}, [5, 1], None),
    "bfloat16": ({"dtype": "bfloat16"}, [5], None),
    "float32": ({"dtype": "float32"}, [5], None),
    "quantised to 4 bits": ({}, [5, 1], 4),
    "quantised to 8 bits": ({"dtype": "bfloat16"}, [5, 1], 8),
    "ring within its sinks": ({"ring": 12}, [1, 1], None),
    "ring that is filling": ({"ring": 12}, [5, 1], None),
    "ring that is just full": ({"ring": 12}, [11, 1], None),
    "ring that has wrapped": ({"ring": 12, "dtype": "float32"}, [11] + [1] * 4, None),
    "ring that has come round": ({"ring": 12}, [12] + [1] * 8, None),
    "ring after a long prompt": ({"ring": 12}, [21], None),
    "ring after two long prompts": ({"ring": 12}, [21, 1, 1, 17], None),
    "sliding and full": ({"kind": "gemma3_text"}, [13, 1, 1, 1], None),
    "sliding and quantised": ({"kind": "gemma3_text"}, [13, 1, 1], 4),
    "recurrent and full": ({"kind": "lfm2"}, [5, 1], None),
}


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=OTHER)
def release(request):
    return request.param


def kvkeep(command, *words, status=0):
    line = [os.environ["KVKEEP"], command, "store", "chat", *words, "--json"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else json.loads(done.stdout)


def talk_of(release, case):
    options, steps, bits = CASES[case]
    talk = Talk(release, **options)
    talk.read(steps[0])
    if bits:
        talk.quantise(bits)
    if steps[1:]:
        talk.read(*steps[1:])
    return talk


def exported(release, position, *flags, **options):
    kvkeep("export", OUT, "--format", "mlx", *flags)
    talk = Talk(release, **options)
    talk.load(OUT, position)
    return talk


@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_the_untouched_cache(release, case):
    saved = talk_of(release, case)
    saved.save(IN)
    assert kvkeep("import", IN)["position"] == saved.position
    for reader, flags in [(release, []), (OTHER[release], ["--mlx-layout", OTHER[release]])]:
        for steps in ONWARD:
            restored = exported(reader, saved.position, *flags, **CASES[case][0])
            assert np.array_equal(restored.read(*steps), talk_of(reader, case).read(*steps))


@pytest.mark.parametrize("steps", [[6, 1], [11] + [1] * 6, [21], [13, 1, 1, 9]])
def test_a_ring_is_stored_at_its_true_positions(release, steps):
    """The first layer's keys depend only on each token and its position."""
    ring, full = Talk(release, ring=12), Talk(release)
    ring.read(*steps)
    full.read(*steps)
    ring.save(IN)
    kvkeep("import", IN)
    kvkeep("export", "keys.npy", "--layer", "0", "--tensor", "keys")
    held = [p for p in range(ring.position) if p < 4 or p >= ring.position - 8]
    assert np.array_equal(np.load("keys.npy"), numbers(full.cache[0].keys)[0][:, held])


@pytest.mark.parametrize("case", ["plain", "sliding and quantised", "recurrent and full"])
def test_later_saves_extend_the_session(release, case):
    talk = talk_of(release, case)
    talk.save(IN)
    first = kvkeep("import", IN)["position"]
    kvkeep("checkpoint")
    for steps in [[1], [20], [1, 1, 1]]:
        talk.read(*steps)
        talk.save(IN)
        assert kvkeep("import", IN)["position"] == talk.position
    assert kvkeep("show")["checkpoints"] == [{"position": first, "label": ""}]
    restored = exported(release, talk.position, **CASES[case][0])
    assert np.array_equal(restored.read(1, 1), talk.read(1, 1))


def test_metadata_is_kept_and_has_what_the_command_line_needs(release):
    talk = talk_of(release, "plain")
    metadata = {"model": "org/tiny", "tokenizer_config": '{"eos_token": "é"}', "note": "a\nb"}
    talk.save(IN, metadata)
    kvkeep("import", IN)
    kvkeep("export", OUT, "--format", "mlx")
    assert talk.load(OUT, 0) == metadata
    talk.save(IN)
    kvkeep("import", IN, "--replace", "--model", "named")
    kvkeep("export", OUT, "--format", "mlx")
    assert talk.load(OUT, 0) == {"model": "named", "tokenizer_config": "{}"}


def test_a_rewound_session_goes_on_from_there(release):
    talk, shorter = Talk(release), Talk(release)
    talk.read(5, 4)
    shorter.read(5)
    talk.save(IN)
    kvkeep("import", IN)
    kvkeep("trim", "--rewind-to", "5")
    assert np.array_equal(exported(release, 5).read(1, 2), shorter.read(1, 2))


@pytest.mark.parametrize("count", [5, 7, 8, 13])
def test_a_window_as_transformers_keeps_it_is_one_row_short(release, count):
    talk = Talk(release, "gemma3_text")
    talk.read(count)
    tensors = {}
    for name in ["keys", "values"]:
        tensors[f"layers.0.{name}"] = getattr(talk.cache[0], name)[0, :, -7:]
        tensors[f"layers.1.{name}"] = getattr(talk.cache[1], name)[0, :, :count]
    layer = {"tensors": [["keys", "f16"], ["values", "f16"]], "states": []}
    described = {
        "version": "1",
        "model": "gemma3_text",
        "field.engine": "transformers",
        "position": str(count),
        "kept": f"[[0,{count}]]",
        "layers.0": json.dumps(layer | {"window": 7, "sinks": 0}),
        "layers.1": json.dumps(layer),
    }
    mx.save_safetensors(IN, tensors, {f"kvkeep.{key}": text for key, text in described.items()})
    kvkeep("import", IN)
    for steps in ONWARD:
        restored = exported(release, count, "--mlx-layout", release, kind="gemma3_text")
        untouched = Talk(release, "gemma3_text")
        untouched.read(count)
        assert np.array_equal(restored.read(*steps), untouched.read(*steps))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("ChunkedKVCache", lambda caches: caches.ChunkedKVCache(8)),
        ("BatchKVCache", lambda caches: caches.BatchKVCache([0])),
        ("BatchRotatingKVCache", lambda caches: caches.BatchRotatingKVCache(8, [0])),
        ("CacheList", lambda caches: caches.KVCache()),
    ],
)
def test_other_classes_are_refused_by_name(release, name, make):
    talk = talk_of(release, "plain")
    layer = make(talk.caches)
    layer.update_and_fetch(mx.ones((1, 1, 3, 4)), mx.ones((1, 1, 3, 4)))
    talk.cache[1] = talk.caches.CacheList(layer) if name == "CacheList" else layer
    talk.save(IN)
    assert f'layer 1: its class is "{name}"' in kvkeep("import", IN, status=1)
    assert not Path("store").exists()
