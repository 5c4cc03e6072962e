"""Finds which tokens of a batch stand for which image."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..errors import UnsupportedError
from ..records import Span

IMAGE_INPUTS = ("pixel_values", "image_grid_thw", "image_sizes", "pixel_attention_mask")


class Image(NamedTuple):
    """A run of a row's tokens, and what else the model needs to read them."""

    span: Span
    inputs: dict[str, torch.Tensor]


def images_of(
    model: Any, rows: Sequence[torch.Tensor], inputs: Mapping[str, Any], marks: Sequence[str]
) -> list[list[Image]]:
    """The images of each row of ids. `marks` names the inputs that mark their tokens."""
    given = {name: inputs[name] for name in IMAGE_INPUTS if name in inputs}
    if not given:
        return [[] for _ in rows]
    token = getattr(model.config, "image_token_id", None)
    runs = [] if token is None else [_runs(row == token) for row in rows]
    if (
        not any(runs)
        or "pixel_values" not in given
        or not all(map(torch.is_tensor, given.values()))
    ):
        raise UnsupportedError("kvkeep cannot tell which tokens stand for the images")
    each = _split(given)
    if len(each) != sum(map(len, runs)):
        if len(rows) > 1:
            raise UnsupportedError(
                "kvkeep cannot tell which tokens of the batch stand for which image; give "
                "generate one prompt at a time"
            )
        # Tiles have text between them, and two images may have none. One span covers them all.
        runs, each = [[range(runs[0][0].start, runs[0][-1].stop)]], [given]
    return [[_image(run, each.pop(0), marks) for run in row] for row in runs]


def _runs(is_image: torch.Tensor) -> list[range]:
    edges = torch.nn.functional.pad(is_image, (1, 1)).diff().nonzero().view(-1, 2)
    return [range(*pair) for pair in edges.tolist()]


def _split(given: dict[str, torch.Tensor]) -> list[dict[str, torch.Tensor]]:
    parts = {name: x.split(1) for name, x in given.items()}
    # With a grid, the patches of all images come in one list.
    if (grid := given.get("image_grid_thw")) is not None:
        parts["pixel_values"] = given["pixel_values"].split(grid.prod(-1).tolist())
    if len(set(map(len, parts.values()))) > 1:
        return []
    return [dict(zip(parts, each, strict=True)) for each in zip(*parts.values(), strict=True)]


def _image(positions: range, inputs: dict[str, torch.Tensor], marks: Sequence[str]) -> Image:
    # With marks, Gemma 3 lets an image's tokens see each other.
    digest = hashlib.sha256(repr(sorted(marks)).encode())
    for name, x in inputs.items():
        digest.update(f"{name} {x.dtype} {list(x.shape)}".encode())
        digest.update(x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return Image(Span(positions, digest.digest()), inputs)
