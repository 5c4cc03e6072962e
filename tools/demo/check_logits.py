"""Checks that a cache which went through kvkeep gives the model the same next-token logits.

It needs what capture.py needs, and the programs that tools/demo.sh builds.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import DynamicCache, PreTrainedModel

from capture import Tensors, capture, load_model

WINDOW = 12
SINKS = 4


def next_logits(model: PreTrainedModel, cache: Tensors, token: int, position: int) -> torch.Tensor:
    past = DynamicCache(config=model.config)
    for number in range(model.config.num_hidden_layers):
        keys, values = cache[f"layers.{number}.keys"], cache[f"layers.{number}.values"]
        past.update(keys[None], values[None], number)
    with torch.no_grad():
        output = model(torch.tensor([[token]]), None, torch.tensor([[position]]), past)
    return output.logits[0, -1]


def evict(cache: Tensors) -> Tensors:
    """What the window and the sinks leave of a cache, worked out without kvkeep."""
    return {
        name: torch.cat([tensor[:, :SINKS], tensor[:, -WINDOW:]], dim=1)
        for name, tensor in cache.items()
        if name != "tokens"
    }


def round_trips(build: Path, cache: Tensors) -> tuple[Tensors, Tensors]:
    """Exports the cache after an import, and after streaming it under the window."""
    tool = build / "tools/kvkeep/kvkeep"
    engine = build / "tools/demo/kvkeep-demo"
    with tempfile.TemporaryDirectory() as scratch:
        store, file = Path(scratch, "store"), Path(scratch, "capture.safetensors")
        save_file(cache, file)
        subprocess.run([tool, "import", store, "whole", file], check=True, stdout=subprocess.PIPE)
        subprocess.run(
            [engine, "stream", file, store, "streamed", str(WINDOW), str(SINKS)],
            input=b"\n" * len(cache["tokens"]),
            check=True,
            stdout=subprocess.PIPE,
        )

        def export(session: str) -> Tensors:
            path = Path(scratch, f"{session}.safetensors")
            subprocess.run(
                [tool, "export", store, session, path], check=True, stdout=subprocess.PIPE
            )
            return {name: tensor.clone() for name, tensor in load_file(path).items()}

        return export("whole"), export("streamed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build directory, such as build/demo")
    build = parser.parse_args().build

    model = load_model()
    cache, token = capture(model)
    position = len(cache["tokens"])
    whole, streamed = round_trips(build, cache)

    def same_logits(title: str, ours: Tensors, reference: Tensors) -> bool:
        got = next_logits(model, ours, token, position)
        expected = next_logits(model, reference, token, position)
        largest = float((got.float() - expected.float()).abs().max())
        differing = int((got.view(torch.int16) != expected.view(torch.int16)).sum())
        print(f"{title}: {differing:,} of {len(got):,} logits differ, by at most {largest:g}")
        return differing == 0

    results = [
        same_logits("imported and exported", whole, cache),
        same_logits("streamed under a window and exported", streamed, evict(cache)),
        not same_logits("control, which must differ: windowed against whole", streamed, cache),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
