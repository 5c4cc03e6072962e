"""Follows `generate` from step to step, and then saves what it added to each row."""

from typing import Any

import torch

from ..update import Update
from .batch import take
from .inputs import sequence_of
from .origin import log
from .request import Request
from .rows import Row, Rows
from .saving import Moment


class Answers:
    """A stopping criterion that never stops. `generate` calls it even if the model is compiled."""

    def __init__(self, request: Request, rows: Rows, cache: Any) -> None:
        self._request, self._rows, self._cache = request, rows, cache
        self._has_beams = (request.config.num_beams or 1) > 1
        self._lengths = rows[0].origin.regime.lengths
        # After the token that ends a sequence, the batch goes on to feed it padding.
        eos, pad = request.config._eos_token_tensor, request.config._pad_token_tensor
        self._ends = torch.tensor([]) if eos is None else torch.cat([eos.view(-1), pad.view(-1)])
        self._moments: dict[int, Moment] = {}
        self._columns = 0
        self._has_changed = False

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        """The cache now holds all but the last column."""
        rows, self._columns = self._rows, input_ids.shape[1] - 1
        self._has_changed = self._has_changed or not rows.profile.describes(rows.model)
        if not (rows.profile.anatomy.can_go_back or self._has_beams):
            has_ended = self._is_end(input_ids[:, -1]) | (self._columns + 1 not in self._lengths)
            for index in set(has_ended.nonzero()[:, 0].tolist()) - self._moments.keys():
                self._moments[index] = self._take(index, self._columns)[1].copy()
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)

    def save(self, output: Any) -> None:
        """Of a row's several sequences, the first is saved last, and so keeps the name."""
        rows, copies = self._rows, self._request.copies
        if self._has_changed or rows.profile.misses_an_edit(rows.model):
            log.warning("nothing was saved: the model, or its adapters or hooks, changed as it ran")
            return
        sequences = getattr(output, "sequences", output)
        for number, row in enumerate(rows):
            with rows.faults(row, "saved"):
                if self._has_beams:
                    self._save_prompt(row, number * copies)
                    continue
                for index in reversed(range(number * copies, (number + 1) * copies)):
                    self._save_answer(row, index, sequences[index])

    def _save_prompt(self, row: Row, index: int) -> None:
        """The cache has the beams that were still running, which need not be those returned."""
        cache, end = self._take(index, self._request.prompts.width)
        can_go_back = self._rows.profile.anatomy.can_go_back
        self._rows.save(row, cache, row.origin.ids, end if can_go_back else None, Update())

    def _save_answer(self, row: Row, index: int, sequence: torch.Tensor) -> None:
        width = self._request.prompts.width
        ends = self._is_end(sequence[width:]).nonzero()[:1, 0] + width
        columns = min(len(sequence) - 1, self._lengths.stop - 1, *ends.tolist())
        if self._request.is_assisted:
            columns = min(columns, self._cache.get_seq_length())
        cache, now = self._take(index, columns)
        # On some devices `generate` notices the end a step late, which a window cannot undo.
        is_now = self._rows.profile.anatomy.can_go_back or columns == self._columns
        end = self._moments.get(index, now if is_now else None)
        if end and end.position != now.position:
            end = None
        ids = sequence_of(sequence[row.prompt.pad : columns])
        self._rows.save(row, cache, ids, end, Update(), is_branch=True)

    def _take(self, index: int, columns: int) -> tuple[Any, Moment]:
        rows = self._rows
        pad = rows[index // self._request.copies].prompt.pad
        cache = take(rows.model, rows.profile, self._cache, index, pad, columns)
        return cache, rows.moment(cache, columns - pad)

    def _is_end(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.isin(tokens, self._ends.to(tokens))
