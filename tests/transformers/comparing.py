"""Calls kvkeep's `generate` beside the model's own."""

import logging
from contextlib import contextmanager
from typing import NamedTuple

import torch

from kvkeep.transformers import generate

WITH_LOGITS = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}


class Compared(NamedTuple):
    sequences: torch.Tensor
    reused: list[int]


@contextmanager
def logged():
    records, handler, logger = [], logging.Handler(), logging.getLogger("kvkeep")
    handler.emit, level = records.append, logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield records
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def reused_in(records):
    return [x.reused for x in records if hasattr(x, "reused")]


def warnings_in(records):
    return [x.getMessage() for x in records if x.levelno >= logging.WARNING]


def padded(*rows, side="left"):
    ids = [x.view(-1) for x in rows]
    both = {"input_ids": ids, "attention_mask": [torch.ones_like(x) for x in ids]}
    pad = torch.nn.utils.rnn.pad_sequence
    return {name: pad(x, batch_first=True, padding_side=side) for name, x in both.items()}


def compare(store, model, inputs, session=None, warns=None, own=None, **options):
    """`own` has kvkeep's keywords, and each warning must contain `warns`."""
    options = WITH_LOGITS | options
    torch.manual_seed(5)
    with logged() as records:
        found = generate(store, model, inputs, session, **own or {}, **options)
    state = torch.get_rng_state()
    torch.manual_seed(5)
    inputs = inputs if isinstance(inputs, dict) else {"input_ids": inputs}
    expected = model.generate(**inputs, **options)
    assert state.equal(torch.get_rng_state())
    assert (type(found), found.keys()) == (type(expected), expected.keys())
    for name, value in expected.items():
        if isinstance(value, tuple | torch.Tensor):
            torch.testing.assert_close(found[name], value, atol=1e-3, rtol=1e-3, equal_nan=True)
        else:
            assert type(found[name]) is type(value)
    warnings = warnings_in(records)
    assert bool(warnings) == bool(warns), warnings
    assert all(warns in x for x in warnings), warnings
    return Compared(found.sequences, reused_in(records))
