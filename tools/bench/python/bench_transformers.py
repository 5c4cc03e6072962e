"""Compares resuming and saving a transformers cache with recomputing it, and with safetensors."""

import argparse
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from measure import Figure, Result, Rival, figure, race, write_json
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, DynamicCache

import kvkeep
from kvkeep.transformers import StoredCache, forget, identity, memory, profile, resume
from kvkeep.transformers.calling import Calling

Tensors = dict[str, torch.Tensor]

TURN = 32
FIRST_RESUME = Figure("the limit", 0.05, 0.05, 0.05)
# What a process's first resume does to check the model, besides digesting its weights.
CHECKS = {
    profile: ["attributes_of", "examine", "take_probe", "volatile_since"],
    identity: ["alterations_of"],
}


def tensors_of(cache: Any) -> Tensors:
    """Call it off the clock, since kvkeep digests a cache whose layers are looked at."""
    if isinstance(cache, dict):
        return cache
    return {
        f"{number}.{name}": getattr(layer, name)
        for number, layer in enumerate(cache.layers)
        for name in ("keys", "values")
    }


def check_same(cache: Any, expected: Tensors) -> None:
    found = tensors_of(cache)
    if found.keys() != expected.keys() or not all(
        torch.equal(found[name].view(torch.uint8), x.view(torch.uint8))
        for name, x in expected.items()
    ):
        sys.exit("bench_transformers.py: the bytes differ")


def save_synced(tensors: Tensors, path: Path) -> Path:
    save_file(tensors, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


def touched(tensors: Tensors) -> Tensors:
    for tensor in tensors.values():
        tensor.view(-1)[:: mmap.PAGESIZE // tensor.itemsize].max()
    return tensors


class Bench:
    """A prompt's cache, both in a store and in a safetensors file."""

    def __init__(self, model: Any, store: kvkeep.Store, directory: Path, tokens: int) -> None:
        self.model, self.store, self.directory = model, store, directory
        self.cache_name = Calling.of(model).cache_name
        self.prompt = self.random_ids(tokens + 1)
        self.cache = resume(store, model, self.prompt, "chat")
        self.read(self.prompt[:, :-1], self.cache).save()
        self.tensors = tensors_of(self.cache)
        self.file = save_synced(self.tensors, directory / "prompt.safetensors")

    def random_ids(self, count: int) -> torch.Tensor:
        return torch.randint(self.model.config.vocab_size, (1, count))

    def read(self, ids: torch.Tensor, cache: Any) -> Any:
        self.model(ids, **{self.cache_name: cache}, logits_to_keep=1)
        return cache

    def resumed(self) -> StoredCache:
        return resume(self.store, self.model, self.prompt, "chat")

    def loader(self, load: Callable[[], Any]) -> Rival:
        return Rival(lambda _: load(), lambda found: check_same(found, self.tensors))

    def against_recomputing(self, rounds: int) -> list[Result]:
        def recompute() -> Tensors:
            empty = DynamicCache(config=self.model.config)
            return tensors_of(self.read(self.prompt[:, :-1], empty))

        rivals = {
            "kvkeep": self.loader(self.resumed),
            "recomputing": self.loader(recompute),
        }
        measured, against = race(rivals, rounds)
        return [Result("Resume", measured, against, 50)]

    def against_loading(self, rounds: int) -> list[Result]:
        loads: dict[str, Callable[[], Any]] = {
            "kvkeep": self.resumed,
            "safetensors, read": lambda: load_file(self.file, backend="pread"),
            "safetensors, copied": lambda: {k: x.clone() for k, x in load_file(self.file).items()},
            "safetensors, touched": lambda: touched(load_file(self.file)),
            "safetensors, mapped": lambda: load_file(self.file),
        }
        measured, *others = race({name: self.loader(x) for name, x in loads.items()}, rounds)
        targets = [1, 1, None, None]
        return [Result("Resume", measured, *pair) for pair in zip(others, targets, strict=True)]

    def to_first_token(self, rounds: int) -> list[Result]:
        """The model's next step copies the cache, so here even a mapped file has been read."""

        def mapped() -> Any:
            tensors, cache = load_file(self.file), DynamicCache(config=self.model.config)
            for number, layer in enumerate(cache.layers):
                layer.lazy_initialization(tensors[f"{number}.keys"], tensors[f"{number}.values"])
                layer.keys, layer.values = tensors[f"{number}.keys"], tensors[f"{number}.values"]
            return cache

        def stepping(load: Callable[[], Any]) -> Rival:
            return Rival(lambda _: step(load()), lambda found: check_same(found, expected))

        def step(cache: Any) -> Any:
            return self.read(self.prompt[:, -1:], cache)

        expected = tensors_of(step(mapped()))
        rivals = {"kvkeep": stepping(self.resumed), "safetensors, mapped": stepping(mapped)}
        measured, against = race(rivals, rounds)
        return [Result("Resume and one token", measured, against, 1)]

    def first_resume(self, rounds: int) -> list[Result]:
        """Each round starts as a process does, with no digest, no profile and no spare memory."""
        totals: list[float] = []
        checks: list[float] = []

        def timed(check: Callable[..., Any], *args: Any) -> Any:
            start = time.perf_counter()
            result = check(*args)
            checks[-1] += time.perf_counter() - start
            return result

        with ExitStack() as stack:
            for module, names in CHECKS.items():
                for name in names:
                    timer = {name: partial(timed, getattr(module, name))}
                    stack.enter_context(patch.dict(vars(module), timer))
            for _ in range(rounds):
                forget(self.model)
                memory._spare.clear()
                checks.append(0.0)
                start = time.perf_counter()
                cache = self.resumed()
                totals.append(time.perf_counter() - start)
                check_same(cache, self.tensors)
        rest = figure("kvkeep", [x - y for x, y in zip(totals, checks, strict=True)])
        return [
            Result("First resume", rest, FIRST_RESUME, 1),
            Result(
                "The model's check",
                figure("kvkeep", checks),
                figure("the whole first resume", totals),
                None,
            ),
        ]

    def saving(self, rounds: int, decodes: bool = False) -> list[Result]:
        """Each round saves another turn on top of the same prompt.

        After a step of decoding, a save also checks every weight.
        """
        path = self.directory / "turn.safetensors"

        def new_turn() -> StoredCache:
            self.store["chat"].rewind(self.prompt.shape[1] - 1)
            turn = torch.cat([self.prompt[:, -1:], self.random_ids(TURN - 1)], dim=1)
            self.cache = self.resumed()
            for part in turn.split(TURN - 1 if decodes else TURN, dim=1):
                self.read(part, self.cache)
            return self.cache

        def check_stored(_: object) -> None:
            stored = resume(self.store, self.model, [*self.cache.ids, 0], "chat")
            check_same(stored, tensors_of(self.cache))

        def whole_cache() -> Tensors:
            path.unlink(missing_ok=True)
            os.sync()
            return tensors_of(new_turn())

        rivals = {
            "kvkeep": Rival(StoredCache.save, check_stored, new_turn),
            "safetensors, whole": Rival(
                lambda tensors: save_synced(tensors, path),
                lambda saved: check_same(load_file(saved), tensors_of(self.cache)),
                whole_cache,
            ),
        }
        measured, against = race(rivals, rounds)
        if decodes:
            return [Result(f"Save {TURN} tokens after decoding", measured, against, None)]
        return [Result(f"Save {TURN} tokens", measured, against, 10)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="where to write, on a real disk")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results there too")
    parser.add_argument("--quick", action="store_true", help="take few rounds")
    parser.add_argument("--tokens", type=int, default=2048, help="the prompt's length")
    # Most CPUs emulate 16-bit arithmetic, which would make recomputing look many times slower.
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one with full layers only"
    )
    arguments = parser.parse_args()
    if not arguments.dir.is_dir():
        parser.error(f"{arguments.dir} is not a directory")
    if arguments.tokens < 1:
        parser.error("--tokens must be 1 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
    tokens = min(arguments.tokens, model.config.max_position_embeddings - TURN)
    few, many = (2, 5) if arguments.quick else (5, 21)
    results = []
    with (
        tempfile.TemporaryDirectory(dir=arguments.dir) as directory,
        kvkeep.open(Path(directory, "store")) as store,
    ):
        bench = Bench(model, store, Path(directory), tokens)
        size = sum(x.nbytes for x in bench.tensors.values()) / 2**20
        print(f"{tokens} tokens, {size:.1f} MiB, {torch.get_num_threads()} PyTorch threads")
        workloads: list[tuple[Callable[[int], list[Result]], int]] = [
            (bench.against_recomputing, few),
            (bench.against_loading, many),
            (bench.to_first_token, many),
            (bench.first_resume, few + 2),
            (bench.saving, many),
            (partial(bench.saving, decodes=True), many),
        ]
        for workload, rounds in workloads:
            for result in workload(rounds):
                print(result, flush=True)
                results.append(result)
    if arguments.json:
        write_json(arguments.json, results)


if __name__ == "__main__":
    main()
