"""The copier's path for accelerators, on a simulated one."""

import math
from types import SimpleNamespace

import pytest
import torch

import kvkeep
from kvkeep import staging
from kvkeep.vllm import copies, pools
from kvkeep.vllm.messages import Transfer
from simulated_gpu import GARBAGE, simulated_gpu  # noqa: F401

BLOCKS, TOKENS, KEY_SIZE = 16, 70, 8
SOURCE, TARGET = [7, 2, 5, 1, 4], [9, 3, 12, 8, 10]


class Cache:
    """Pools in one allocation for each group. `groups` has each one's block and page size."""

    def __init__(self, device, order="LBHNC", dtype=torch.bfloat16, groups=((16, 16),), states=0):
        self.device, self.memory, rows = device, [], []
        for group, (block_size, page_size) in enumerate(groups):
            sizes = {"L": 3, "B": BLOCKS * block_size // page_size, "H": 2, "N": page_size}
            shape = [sizes.get(x, 2 * KEY_SIZE) for x in order]
            memory = self._random(shape, dtype)
            layers = memory.view(torch.uint8) if dtype.itemsize == 1 else memory
            for pages in layers.permute([order.index(x) for x in "LBHNC"]):
                views = pools._bound(pools._rows, KEY_SIZE, dtype)
                rows.append(pools.Rows(len(rows), group, block_size, pages, views))
        self.pools = SimpleNamespace(device=torch.device("cuda"), rows=rows, states=[])
        for number in range(len(rows), len(rows) + states):
            tensors = {
                "state_0": self._random((BLOCKS, 3, 5), torch.bfloat16),
                "state_1": self._random((BLOCKS, 2, 4, 4), torch.float32),
            }
            self.pools.states.append(pools.States(number, len(groups), 32, tensors))
        layout = pools.Pools._layout(self.pools)
        self.prompt = kvkeep.Prompt(list(range(TOKENS)), kvkeep.Model("tiny"), layout)
        self.copier = copies.Copier(self.pools, zeroes_pages=True)

    def _random(self, shape, dtype):
        self.memory.append(self.device.allocate(torch.empty(shape, dtype=dtype)))
        random = torch.Generator().manual_seed(len(self.memory))
        return self.memory[-1].copy_(torch.randn(shape, generator=random))

    def held(self, blocks, positions):
        """Rows and states, found without the copier's arithmetic."""
        found = []
        for layer in self.pools.rows:
            tokens = layer.pages.transpose(1, 2).flatten(0, 1).unflatten(0, (BLOCKS, -1))
            found.append(tokens[blocks].flatten(0, 1)[positions].tolist())
        return found + [
            x[blocks[positions[-1] // layer.block_size]].tolist()
            for layer in self.pools.states
            for x in layer.tensors.values()
        ]

    def step(self, write):
        """Queues the model's work on each allocation."""
        self.device.main.queue.append(lambda: [write(x) for x in self.memory])

    def copy_out(self, positions):
        save = Transfer("", None, positions, [SOURCE] * 3, bool(self.pools.states))
        with self.device, torch.inference_mode():
            return self.copier.copy_out(save)

    def save(self, store, copy, base=None):
        copy.arrived.synchronize()
        rows, pages = copy.rows()
        prompt = kvkeep.Prompt(
            self.prompt.ids[: copy.positions.stop], self.prompt.model, self.prompt.layout
        )
        state = {"state": copy.state, "checkpoint": True} if copy.state else {}
        return store.save(prompt, base, rows, pages=pages, **state).base

    def load(self, store, positions, **options):
        with store.snapshot(**options) as snapshot, self.device:
            (name,) = snapshot
            load = Transfer("", None, positions, [TARGET] * 3)
            self.copier.copy_in(snapshot[name], load, self.copier.mark())


@pytest.fixture
def device(gpu):
    return gpu


@pytest.fixture
def opened(store):
    with kvkeep.open(store, durability="none") as opened:
        yield opened


def overwrite(memory):
    memory.view(torch.uint8).fill_(GARBAGE)


@pytest.mark.parametrize("ahead", ["model", "copies"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn], ids=["bf16", "fp8"])
@pytest.mark.parametrize(
    "shape",
    [
        pytest.param({"order": "LBHNC"}, id="heads first"),
        pytest.param({"order": "LBNHC"}, id="tokens first"),
        pytest.param({"order": "BLNHC"}, id="layers inside blocks"),
        pytest.param({"groups": [(16, 16), (32, 32)]}, id="two page sizes"),
        pytest.param({"groups": [(48, 16)], "states": 2}, id="split blocks and state"),
        pytest.param({"groups": [], "states": 2}, id="state alone"),
    ],
)
def test_what_a_step_wrote_comes_back_while_the_model_runs(device, opened, shape, dtype, ahead):
    cache, loaded = Cache(device, dtype=dtype, **shape), range(16, TOKENS)
    expected, written = cache.held(SOURCE, loaded), {id(x): x.clone() for x in cache.memory}
    for memory in cache.memory:
        overwrite(memory)

    cache.step(lambda x: x.copy_(written[id(x)]))
    first, second = cache.copy_out(range(21)), cache.copy_out(range(21, TOKENS))
    assert device.main.done == 0, "the model's thread waited for the device"
    cache.step(overwrite)
    if ahead == "model":
        device.main.run()
    cache.save(opened, second, cache.save(opened, first))

    cache.step(overwrite)
    steps = device.main.done + len(device.main.queue)
    cache.load(opened, loaded, threads=4)
    device.assert_only_the_model_has_work()
    device.main.run()
    assert device.main.done == steps, "the load ran on the model's stream"
    assert cache.held(TARGET, loaded) == expected
    rows = len(cache.pools.rows)
    assert not torch.tensor(
        cache.held(TARGET, range(TOKENS, 96 if "states" in shape else 80))[:rows]
    ).any()
    others = [x for x in range(BLOCKS) if x not in TARGET]
    for layer in cache.pools.rows:
        untouched = layer.pages.unflatten(0, (BLOCKS, -1))[others]
        assert (untouched.view(torch.uint8) == GARBAGE).all()


def test_loads_of_any_length_share_one_stream_and_two_pinned_buffers(device, opened):
    cache = Cache(device)
    cache.save(opened, cache.copy_out(range(TOKENS)))
    device.spare.clear()
    device.pinned_bytes, streams = 0, len(device.streams)
    for end in (TOKENS, 5, 9, 17, 33):
        cache.load(opened, range(end))
    # Two of each power of two, up to the one that holds a number for each token.
    for_indexes = 2 * 2048
    assert device.pinned_bytes <= 2 * staging.BUFFER_BYTES + for_indexes
    assert len(device.streams) == streams + 1


def test_failed_load_leaves_no_copy_in_flight(device, opened):
    cache, loaded = Cache(device), range(16)
    cache.pools.rows[-1].pages.fill_(math.nan)
    cache.save(opened, cache.copy_out(range(TOKENS)))
    with pytest.raises(kvkeep.Error, match=r"finite|NaN"):
        cache.load(opened, loaded, finite_only=True)
    assert cache.held(TARGET, loaded)[0] == cache.held(SOURCE, loaded)[0]
    device.assert_only_the_model_has_work()
