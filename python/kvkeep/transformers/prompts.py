"""Takes a padded batch apart into prompts that the model can read one by one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..errors import InvalidError, UnsupportedError
from .images import IMAGE_INPUTS, Image, images_of
from .inputs import Ids, mark_names, sequence_of
from .profile import Profile


@dataclass(frozen=True)
class RowPrompt:
    """One row of a batch, without its padding."""

    ids: Ids
    pad: int
    """How many columns of the batch come before it."""
    images: list[Image]
    marks: dict[str, torch.Tensor]
    positions: torch.Tensor | None
    """None if they only count the tokens."""

    @property
    def images_end(self) -> int:
        return self.images[-1].span.positions.stop if self.images else 0

    def inputs(self, begin: int, end: int, device: torch.device) -> dict[str, Any]:
        """What a pass over these tokens takes beside their ids. It has at most one image."""
        inputs = {} if self.positions is None else {"position_ids": self.positions[..., begin:end]}
        for image in self.images:
            if begin <= image.span.positions.start < end:
                # A mask is made from the marks, and covers the cache too.
                inputs |= image.inputs | {name: x[:, :end] for name, x in self.marks.items()}
        return {name: x.to(device) for name, x in inputs.items()}

    def outside_images(self, position: int) -> int:
        for image in self.images:
            if position in image.span.positions:
                return image.span.positions.start
        return position

    def common(self, other: "RowPrompt") -> int:
        """The length of the prefix that both have."""
        count = min(len(self.ids), len(other.ids))
        a, b = (torch.frombuffer(x.ids, dtype=torch.long, count=count) for x in (self, other))
        spans = {x.span for x in self.images} ^ {x.span for x in other.images}
        ends = [count, *(a != b).nonzero()[:1, 0].tolist(), *(x.positions.start for x in spans)]
        return self.outside_images(min(ends))

    def read(
        self,
        model: Any,
        profile: Profile,
        cache: Any,
        begin: int,
        stop: int,
        chunk: int | None = None,
    ) -> int:
        """Runs the next pass on the way to `stop`, and returns where it ended."""
        ahead = [x.span.positions for x in self.images if x.span.positions.start >= begin]
        if ahead and ahead[0].start == begin:
            end = ahead[0].stop
        else:
            most = 1 if begin and profile.anatomy.stepwise else chunk or stop
            end = min(stop, begin + most, *(x.start for x in ahead))
        more = self.inputs(begin, end, model.device)
        profile.calling.read(model, cache, self.ids[begin:end], begin, **more)
        return end


@dataclass(frozen=True)
class Prompts:
    """A batch, as a tokenizer or a processor gives it."""

    ids: torch.Tensor
    rows: list[RowPrompt]
    positions: torch.Tensor | None

    @property
    def width(self) -> int:
        return int(self.ids.shape[1])

    @classmethod
    def of(cls, model: Any, inputs: Mapping[str, Any]) -> "Prompts":
        """UnsupportedError if anything but the ids and the images may determine the cache."""
        marks = {name: inputs[name] for name in mark_names(model) if name in inputs}
        for name in inputs.keys() - {"input_ids", "attention_mask", *IMAGE_INPUTS, *marks}:
            raise UnsupportedError(f"the input has {name}, so the ids may not determine the cache")
        ids = inputs.get("input_ids")
        if ids is None or ids.dim() != 2 or ids.is_floating_point() or not ids.numel():
            raise InvalidError("the input has no token ids")
        mask = inputs.get("attention_mask", torch.ones_like(ids))
        if any(x.shape != ids.shape for x in (mask, *marks.values())):
            raise UnsupportedError(
                "the attention mask or the token types differ in shape from the ids"
            )
        parts = [(slice(i, i + 1), _columns(x)) for i, x in enumerate(mask.cpu())]
        images = images_of(model, [ids[part][0] for part in parts], inputs, list(marks))
        positions = None
        is_image = torch.zeros_like(ids, dtype=torch.bool)
        if any(images):
            is_image = ids == model.config.image_token_id
            # M-RoPE gives an image's tokens a row and a column, and counts on from the largest.
            if "image_grid_thw" in inputs:
                rest = {name: x for name, x in inputs.items() if name != "input_ids"}
                positions = model._prepare_position_ids_for_generation(
                    ids, rest | {"attention_mask": mask}
                )
        for name, x in marks.items():
            if ((x != is_image) & (mask == 1)).any():
                raise UnsupportedError(f"the {name} mark other tokens than those of the images")
        rows = [
            RowPrompt(
                sequence_of(ids[part]),
                part[1].start,
                own,
                {name: x[part] for name, x in marks.items()},
                None if positions is None else positions[..., part[0], part[1]],
            )
            for part, own in zip(parts, images, strict=True)
        ]
        return cls(ids, rows, positions)


def _columns(mask: torch.Tensor) -> slice:
    start, count = int(mask.ne(0).int().argmax()), int(mask.ne(0).sum())
    if not count or (mask[start : start + count] != 1).any():
        raise UnsupportedError("the attention mask hides more than the padding around a prompt")
    return slice(start, start + count)
