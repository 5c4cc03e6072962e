"""The real mlx-lm goes on from what kvkeep exports as it would have from its own cache."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from engine import Talk, module, mx, numbers, tree_flatten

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
    "list of recurrent and full": ({"kind": "falcon_h1"}, [5, 1], None),
    "list with an indexer": ({"kind": "deepseek_v32"}, [5, 1], None),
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
    readers = [(release, []), (OTHER[release], ["--mlx-layout", OTHER[release]])]
    # The indexer's values have no width in 0.31, and are zeros in 0.32.
    for reader, flags in readers[: 1 if "indexer" in case else 2]:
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


@pytest.mark.parametrize("steps", [[5], [8], [13, 1, 1], [6, 21]])
def test_chunked_attention_goes_on_across_chunks(steps):
    def chunked():
        talk = Talk("0.32", "llama4")
        talk.read(*steps)
        return talk

    chunked().save(IN)
    kvkeep("import", IN)
    for onward in ONWARD:
        restored = exported("0.32", sum(steps), kind="llama4")
        assert np.array_equal(restored.read(*onward), chunked().read(*onward))
    # 0.31 loses rows at its second step, whatever cache it began with.
    older = exported("0.31", sum(steps), "--mlx-layout", "0.31", kind="llama4")
    np.testing.assert_allclose(older.read(3), chunked().read(3), atol=0.01)
    assert kvkeep("import", OUT)["position"] == sum(steps)


def rows(begin, end, width=32):
    """Each row holds its position, and then other numbers."""
    return mx.arange(begin, end).reshape(1, 1, -1, 1) + mx.arange(width) / 64


def fed(cache, *steps, width=32):
    position = 0
    for count in steps:
        end = position + count
        if hasattr(cache, "maybe_trim_front"):
            cache.maybe_trim_front()
        cache.update_and_fetch(rows(position, end), -rows(position, end, width))
        position = end
    return cache


def arrays(caches, *slots):
    cache = caches.ArraysCache(len(slots))
    for slot, value in enumerate(slots):
        cache[slot] = value and mx.full((1, 3), value)
    return cache


def described(cache):
    """Its class, and what it gives for the next token."""
    name = type(cache).__name__
    if name == "CacheList":
        return [described(member) for member in cache.caches]
    if name == "ArraysCache":
        return [None if array is None else array.tolist() for array in cache.cache]
    width = 0 if tree_flatten(cache.values)[0][1].shape[-1] == 0 else 32
    fetched = cache.update_and_fetch(rows(99, 100), rows(99, 100, width))
    return name, cache.offset, [array.tolist() for _, array in tree_flatten(fetched)]


OBJECTS = {
    "concatenated": lambda c: fed(c.ConcatenateKVCache(), 5, 1),
    "chunked": lambda c: fed(c.ChunkedKVCache(512), 5, 1),
    "no values": lambda c: fed(c.KVCache(), 5, 1, width=0),
    "ring with no values": lambda c: fed(c.RotatingKVCache(4), 4, 1, 1, width=0),
    "list of one": lambda c: c.CacheList(fed(c.KVCache(), 6)),
    "list of rings": lambda c: c.CacheList(*(fed(c.RotatingKVCache(4), 5, 1) for _ in "ab")),
    "list of all": lambda c: c.CacheList(
        arrays(c, 1, 2),
        fed(c.QuantizedKVCache(32, 4), 6),
        arrays(c, 3),
        fed(c.ConcatenateKVCache(), 6),
        fed(c.KVCache(), 6, width=0),
    ),
}


@pytest.mark.parametrize("case", OBJECTS)
def test_each_class_comes_back_as_it_was(release, case):
    caches = module(release, "cache")
    caches.save_prompt_cache(IN, [OBJECTS[case](caches), fed(caches.KVCache(), 6)])
    assert kvkeep("import", IN)["position"] == 6
    kvkeep("export", "own")
    kvkeep("rm")
    kvkeep("import", "own")
    for reader in OTHER:
        expected = described(OBJECTS[case](module(reader, "cache")))
        assert described(exported(reader, 6, "--mlx-layout", reader).cache[0]) == expected
        assert kvkeep("import", OUT)["position"] == 6


def test_empty_slots_stay_empty():
    caches = module("0.32", "cache")
    caches.save_prompt_cache(IN, [arrays(caches, None, 2, None), fed(caches.KVCache(), 6)])
    kvkeep("import", IN)
    assert described(exported("0.32", 6).cache[0]) == [None, [[2, 2, 2]], None]


@pytest.mark.parametrize(
    ("make", "positions"),
    [
        (lambda c: fed(c.BatchKVCache([0]), 5, 1), [0, 1, 2, 3, 4, 5]),
        (lambda c: fed(c.BatchKVCache([2]), 5, 1), [2, 3, 4, 5]),
        (lambda c: fed(c.BatchRotatingKVCache(8, [0]), 2, 1), [0, 1, 2]),
        (lambda c: fed(c.BatchRotatingKVCache(4, [0]), 6, 1, 1, 1), [5, 6, 7, 8]),
        (lambda c: fed(c.BatchRotatingKVCache(4, [2]), 6, 1, 1, 1), [5, 6, 7, 8]),
    ],
)
def test_a_batch_of_one_is_a_sequence(release, make, positions):
    caches = module(release, "cache")
    batch = make(caches)
    caches.save_prompt_cache(IN, [batch])
    assert kvkeep("import", IN)["position"] == batch.offset.item()
    assert [row[0] for row in kvkeep("dump")["keys"]] == positions


def trimmed_chunk(caches):
    cache = fed(caches.ChunkedKVCache(4), 8, 1)
    cache.trim(3)
    return cache


def two_sequences(caches):
    cache = caches.BatchKVCache([0, 0])
    cache.update_and_fetch(mx.ones((2, 1, 6, 4)), mx.ones((2, 1, 6, 4)))
    return cache


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (trimmed_chunk, "lacks some of its last 4 tokens"),
        (two_sequences, "extract one sequence"),
        (lambda c: fed(c.BatchRotatingKVCache(9, [2]), 8), "padding of a batch"),
        (lambda c: c.CacheList(fed(c.KVCache(), 6), fed(c.RotatingKVCache(4), 6)), "one window"),
        (lambda c: c.CacheList(c.CacheList(fed(c.KVCache(), 6))), 'its class is "CacheList"'),
    ],
)
def test_what_no_session_can_hold_is_refused_with_the_cause(release, make, cause):
    caches = module(release, "cache")
    caches.save_prompt_cache(IN, [make(caches), fed(caches.KVCache(), 6)])
    assert cause in kvkeep("import", IN, status=1)
    assert not Path("store").exists()


def test_an_older_chunked_cache_gets_its_offset_from_another_layer():
    caches = module("0.31", "cache")
    chunked = fed(caches.ChunkedKVCache(200), 256, 3)
    assert chunked.start_position == 56
    caches.save_prompt_cache(IN, [chunked])
    assert "does not say how many tokens" in kvkeep("import", IN, status=1)
    caches.save_prompt_cache(IN, [chunked, fed(caches.KVCache(), 259)])
    kvkeep("import", IN)
    assert [row[0] for row in kvkeep("dump")["keys"]] == list(range(59, 259))


def test_checksums_are_not_handed_on_with_a_cache_that_has_grown(release):
    talk_of(release, "plain").save(IN)
    kvkeep("import", IN)
    talk = Talk(release)
    kvkeep("export", OUT, "--format", "mlx")
    metadata = talk.load(OUT, 6)
    talk.read(2)
    talk.save(IN, metadata)
    assert kvkeep("import", IN)["position"] == 8
