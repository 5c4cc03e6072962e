"""Reads into an accelerator's tensors, on a simulated one."""

import math

import pytest
import torch

import kvkeep
from kvkeep import staging
from simulated_gpu import CUDA, GARBAGE, simulated_gpu  # noqa: F401

LAYERS = 5


def rows(tokens):
    """A token takes 128 bytes in each layer, and a buffer has room for 31."""
    numbers = torch.randn(LAYERS, 2, 2, tokens, 8, generator=torch.Generator().manual_seed(tokens))
    return {n: {"keys": keys, "values": values} for n, (keys, values) in enumerate(numbers)}


def plain(layers):
    return {n: {name: x.tolist() for name, x in named.items()} for n, named in layers.items()}


@pytest.fixture
def session(tmp_path):
    with kvkeep.open(tmp_path, durability="none") as store:
        yield store.session("s")


@pytest.mark.parametrize("tokens", [1, 12, 31, 32, 100])
@pytest.mark.parametrize(
    "options", [{}, {"order": "tokens"}, {"dtype": "bf16"}, {"layers": [3, 1]}], ids=str
)
def test_any_length_arrives_through_two_pinned_buffers(session, gpu, tokens, options):
    session.extend(rows(tokens))
    for positions in (None, range(tokens // 3, tokens), range(0)):
        with gpu:
            found = session.read("torch", positions, device=CUDA, **options)
            assert found[1]["keys"].device == CUDA
        assert plain(found) == plain(session.read("torch", positions, **options))
    assert 0 < gpu.pinned_bytes <= 2 * staging.BUFFER_BYTES


def test_sinks_and_quantised_rows_arrive(session, gpu):
    session.extend({0: {"keys": torch.randn(2, 200, 32)}}, window_size=90, sinks=4)
    session.convert("q", "q8_0")
    for each in (session, session.store["q"]):
        with gpu:
            found = each.read("torch", device=CUDA)
        assert plain(found) == plain(each.read("torch"))


def test_state_arrives(session, gpu):
    state = {n: {"ssm": torch.randn(3, 101), "conv": torch.randn(7).half()} for n in range(9)}
    session.extend(rows(1), state=state)
    with session.frozen() as frozen, gpu:
        found = frozen.read_state("torch", device=CUDA)
    assert plain(found) == plain(state)
    assert gpu.pinned_bytes == 2 * staging.BUFFER_BYTES


def test_each_layer_is_sent_before_the_next_is_read(session, gpu, monkeypatch):
    session.extend(rows(4))
    buffer, filled = torch.zeros(staging.BUFFER_BYTES, dtype=torch.uint8), []
    monkeypatch.setattr(gpu, "pin", lambda _, pin=gpu.pin: pin(buffer))
    gpu.on_transfer = lambda: filled.append(int(buffer.view(torch.int32).count_nonzero()) // 128)
    with gpu:
        session.read("torch", device=CUDA)
    assert filled == [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]


def test_a_buffer_is_filled_while_the_other_is_being_sent(session, gpu):
    session.extend(rows(30))
    queued = []
    gpu.on_transfer = lambda: queued.append(len(gpu.main.queue))
    with gpu:
        session.read("torch", device=CUDA)
    assert queued == [0, 1, *[2, 3] * (LAYERS - 1)]


@pytest.mark.parametrize("tokens", [4, 100])
def test_work_that_on_layer_queues_sees_the_whole_layer(session, gpu, tokens):
    session.extend(stored := rows(tokens))
    seen = []
    with session.frozen() as frozen, gpu:
        out = {n: {"values": torch.empty(1, 2, tokens, 8, device=CUDA)} for n in (1, 2)}
        out[1]["keys"] = torch.empty(2, tokens, 8)
        frozen.read_into(out, on_layer=lambda n: seen.append(out[n]["values"].clone()))
    assert [x[0].tolist() for x in seen] == [stored[n]["values"].tolist() for n in (1, 2)]
    assert torch.equal(out[1]["keys"], stored[1]["keys"])


def test_a_failed_read_sends_only_sound_layers_and_leaves_none_in_flight(session, gpu):
    stored = rows(4)
    stored[2]["keys"][0, 0, 0] = math.nan
    session.extend(stored)
    with session.store.snapshot(finite_only=True) as snapshot, gpu:
        out = {n: {"keys": torch.empty(2, 4, 8, device=CUDA)} for n in stored}
        with pytest.raises(kvkeep.Error, match=r"finite|NaN"):
            snapshot["s"].read_into(out)
    assert torch.equal(out[1]["keys"], stored[1]["keys"])
    assert (out[2]["keys"].view(torch.uint8) == GARBAGE).all()


@pytest.mark.parametrize(
    ("shape", "positions", "error"),
    [
        ((2, 5, 8), None, kvkeep.WrongLayoutError),
        ((4, 2, 8), None, kvkeep.WrongLayoutError),
        ((4, 16), range(1, 5), kvkeep.NotHeldError),
        ((4, 16), range(1 << 40), kvkeep.NotHeldError),
    ],
)
def test_a_read_that_does_not_fit_is_refused(session, gpu, shape, positions, error):
    session.extend(rows(4))
    with session.frozen() as frozen, gpu, pytest.raises(error):
        frozen.read_into({0: {"keys": torch.empty(shape, device=CUDA)}}, positions)
