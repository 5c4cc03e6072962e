"""Times a restore of Llama-3-8B's shape: into the staging buffers, and to a GPU if there is one."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from bench_transformers import tensors_of
from measure import Figure, Result, Rival, race, write_json
from transformers import AutoModelForCausalLM, DynamicCache, LlamaConfig

import kvkeep
from kvkeep import staging, torch_tensors
from kvkeep.transformers import resume
from kvkeep.transformers.calling import Calling
from kvkeep.transformers.cores import free_cores

LAYERS, HEADS, HEAD_SIZE = 32, 8, 128
TIMES_FASTER = 5
# Bytes of cache in a second, with transformers at 8,192 tokens.
H100_RATE = 4.1e9


def filling(store: kvkeep.Store, tokens: int, rounds: int) -> Iterator[Result]:
    """The host's half of a restore, with checksums and the check for NaNs."""
    rows = torch.randn(HEADS, tokens, HEAD_SIZE).bfloat16()
    store.session("rows").extend({n: {"keys": rows, "values": rows} for n in range(LAYERS)})
    # These stand for the pinned buffers, which PyTorch keeps between restores.
    buffers = [torch.zeros(staging.BUFFER_BYTES, dtype=torch.uint8) for _ in range(2)]
    empty = torch_tensors.empty

    def kept(*args: Any, pinned: bool = False) -> Any:
        buffers.reverse()
        return buffers[0] if pinned else empty(*args)

    def fill(threads: int) -> list[Any]:
        free_cores()
        sent: list[Any] = []
        sink = staging.Sink(torch.device("cpu"), lambda *piece: sent.append(piece))
        with store.snapshot(threads=threads, finite_only=True) as snapshot:
            staging.read_rows(snapshot["rows"], [sink] * (2 * LAYERS), None)
        return sent

    def check(sent: list[Any]) -> None:
        part, last = sent[-1]
        if not torch.equal(last, rows.transpose(0, 1).flatten(1)[part]):
            sys.exit("bench_gpu.py: the bytes differ")

    counts = [x for x in (1, 2, 4, 8) if x <= (os.cpu_count() or 1)]
    rivals = {f"threads={x}": Rival(fill, check, x.__int__) for x in counts}
    with (
        patch.object(torch_tensors, "empty", kept),
        patch.object(staging, "_has_streams", lambda _: True),
    ):
        figures = race(rivals, rounds)
    size = 2 * LAYERS * rows.nbytes
    recomputing = Figure("an H100 recomputing, on paper", *[size / H100_RATE] * 3)
    for x in figures:
        target = TIMES_FASTER if x is figures[-1] else None
        yield Result(f"Stage, {size / x.median / 1e9:.1f} GB/s", x, recomputing, target)
    del store["rows"]


def restoring(store: kvkeep.Store, model: Any, tokens: int, rounds: int) -> Iterator[Result]:
    prompt = torch.randint(model.config.vocab_size, (1, tokens + 1), device=model.device)
    cache_name = Calling.of(model).cache_name

    def arrived(cache: Any) -> Any:
        torch.get_device_module(model.device).synchronize()
        return cache

    def read(cache: Any) -> Any:
        model(prompt[:, :-1], **{cache_name: cache}, logits_to_keep=1)
        return arrived(cache)

    saved = read(resume(store, model, prompt, "chat"))
    saved.save()
    expected = tensors_of(saved)

    def check(cache: Any) -> None:
        found = tensors_of(cache)
        if not all(torch.equal(found[name], x) for name, x in expected.items()):
            sys.exit("bench_gpu.py: the bytes differ")

    rivals = {
        "kvkeep": Rival(lambda _: arrived(resume(store, model, prompt, "chat")), check),
        # A GPU need not round the same way twice.
        "recomputing": Rival(lambda _: read(DynamicCache(config=model.config)), lambda _: None),
    }
    measured, against = race(rivals, rounds)
    yield Result("Restore to a GPU", measured, against, TIMES_FASTER)


def random_llama() -> Any:
    config = LlamaConfig(
        vocab_size=128256,
        intermediate_size=14336,
        num_hidden_layers=LAYERS,
        num_key_value_heads=HEADS,
        max_position_embeddings=131072,
    )
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="where to write 128 KiB a token")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results there too")
    parser.add_argument("--quick", action="store_true", help="take few rounds")
    parser.add_argument("--tokens", type=int, default=8192, help="the prompt's length")
    arguments = parser.parse_args()
    if not arguments.dir.is_dir() or arguments.tokens < 1:
        parser.error("--dir must be a directory, and --tokens 1 or more")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    rounds = 5 if arguments.quick else 21
    with (
        tempfile.TemporaryDirectory(dir=arguments.dir) as directory,
        kvkeep.open(directory, durability="none") as store,
    ):
        results = list(filling(store, arguments.tokens, rounds))
        if torch.cuda.is_available():
            results += restoring(store, random_llama(), arguments.tokens, rounds)
        else:
            print("There is no GPU, so the restore to one is left out.")
    print(*results, sep="\n")
    if arguments.json:
        write_json(arguments.json, results)


if __name__ == "__main__":
    main()
