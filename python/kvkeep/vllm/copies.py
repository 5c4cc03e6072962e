"""Moves rows and states between vLLM's pools and the host, where the store can reach them.

On an accelerator each direction has a stream of its own, so that no copy holds up the model.
"""

import math
import threading
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import torch

from .. import staging
from ..records import Pages
from ..snapshot import FrozenSession
from .messages import NULL_BLOCK, Transfer
from .pools import Pools, Rows

_Tensors = dict[int, dict[str, torch.Tensor]]


class Copy(NamedTuple):
    """What a save needs, in the host's memory once `arrived` has passed."""

    pages: list[tuple[Rows, torch.Tensor]]
    state: _Tensors | None
    positions: range
    arrived: Any

    def bytes_of(self, tokens: int) -> int:
        """Of so many tokens' rows, and of the state."""
        states = [x for tensors in (self.state or {}).values() for x in tensors.values()]
        row_bytes = sum(pages[0].nbytes // layer.page_size for layer, pages in self.pages)
        return int(tokens * row_bytes + sum(x.nbytes for x in states))

    def rows(self) -> tuple[_Tensors, Pages | None]:
        """One call has one table, so larger pages are cut to the size of the smallest."""
        if not self.pages:
            return {}, None
        size, start = math.gcd(*(x.page_size for x, _ in self.pages)), self.positions.start
        count = math.ceil(self.positions.stop / size) - start // size
        rows: _Tensors = {}
        for layer, pages in self.pages:
            rows[layer.number] = views = layer.views(pages)
            if layer.page_size != size:
                first = start % layer.page_size // size
                for name, x in views.items():
                    views[name] = x.unflatten(2, (-1, size)).transpose(1, 2).flatten(0, 1)[first:]
        return rows, Pages(range(count), first=start // size * size)


class Copier:
    def __init__(self, pools: Pools, zeroes_pages: bool) -> None:
        self._pools, self._zeroes_pages = pools, zeroes_pages
        self._device = torch.get_device_module(pools.device)
        self._is_host = pools.device.type == "cpu"
        self._to_host = self._device.Stream()
        by_group = groupby(pools.rows, key=lambda x: (x.group, x.page_size))
        self._groups = [list(layers) for _, layers in by_group]
        self._views = {x.number: x.views(x.pages) for x in pools.rows}

    def mark(self) -> Any:
        """An event that follows all the work that vLLM has given the device so far."""
        return staging.mark(self._pools.device)

    def size_of(self, save: Transfer) -> int:
        """The memory that `copy_out` takes."""
        sizes = []
        for layers in self._groups:
            count = len(layers[0].table(save.tables, save.positions))
            sizes += [count * x.pages.nbytes // len(x.pages) for x in layers]
        if save.has_state:
            sizes += [x[0].nbytes for layer in self._pools.states for x in layer.tensors.values()]
        # PyTorch pins memory in powers of two.
        return sum(sizes if self._is_host else (1 << (x - 1).bit_length() for x in sizes))

    def copy_out(self, save: Transfer) -> Copy:
        """Runs on the model's thread, so vLLM may reuse the blocks as soon as it returns."""
        pages, state = [], None
        for layers in self._groups:
            table = self._index(layers[0].table(save.tables, save.positions))
            pages += [(x, self._hosted(x.pages.index_select(0, table))) for x in layers]
        if save.has_state:
            found = {x.number: x.at(save.tables, save.positions.stop) for x in self._pools.states}
            state = {
                number: {name: self._hosted(x.clone()) for name, x in tensors.items()}
                for number, tensors in found.items()
            }
        with self._device.stream(self._to_host):
            return Copy(pages, state, save.positions, self.mark())

    def copy_in(self, session: FrozenSession, load: Transfer, after: Any) -> int:
        """Fills a request's blocks, and returns the bytes. Any thread may call it."""
        stream, size = _stream_of(self._device, threading.get_ident()), 0
        with torch.inference_mode(), self._device.stream(stream):
            after.wait()
            try:
                for layers in self._groups:
                    size += self._load_rows(session, load, layers)
                if self._pools.states:
                    end = load.positions.stop
                    targets = {x.number: x.at(load.tables, end) for x in self._pools.states}
                    session.at(end).read_state_into(targets)
                    size += sum(x.nbytes for layer in targets.values() for x in layer.values())
            # After a failure too, or a late copy could land in a block's next owner.
            finally:
                self.mark().synchronize()
        return size

    def _load_rows(self, session: FrozenSession, load: Transfer, layers: list[Rows]) -> int:
        like, end = layers[0], load.positions.stop
        in_window = load.tables[like.group].count(NULL_BLOCK) * like.block_size
        positions = range(max(load.positions.start, in_window), end)
        if not positions:
            return 0
        views = {x.number: self._views[x.number] for x in layers}
        every = [x for tensors in views.values() for x in tensors.values()]
        row_bytes = sum(x.shape[1] * x.shape[3] * x.itemsize for x in every)
        table = like.table(load.tables, positions)
        # vLLM leaves this to the load, and a NaN that another layer left would spread.
        if self._zeroes_pages and end % like.block_size:
            rest = like.table(load.tables, range(end, end + -end % like.block_size))
            for layer in layers:
                layer.pages[rest[0] : rest[-1] + 1].zero_()
        pages = Pages(table, first=positions.start // like.page_size * like.page_size)
        if self._is_host:
            session.read_into(views, positions, pages=pages)
        else:
            offsets = [position - pages.first for position in positions]
            page = self._index([table[x // like.page_size] for x in offsets])
            slot = self._index([x % like.page_size for x in offsets])
            sinks = [
                staging.Sink(self._pools.device, partial(_scatter, views[n][x.name], page, slot))
                if n in views
                else None
                for n, x in session.layout.tensors
            ]
            staging.read_rows(session, sinks, positions)
        return row_bytes * len(positions)

    def _hosted(self, taken: torch.Tensor) -> torch.Tensor:
        if self._is_host:
            return taken
        hosted = torch.empty(taken.shape, dtype=taken.dtype, device="cpu", pin_memory=True)
        ready = self.mark()
        with self._device.stream(self._to_host):
            ready.wait()
            hosted.copy_(taken, non_blocking=True)
        taken.record_stream(self._to_host)
        return hosted

    def _index(self, numbers: list[int]) -> torch.Tensor:
        index = torch.tensor(numbers, device="cpu", pin_memory=not self._is_host)
        return index.to(self._pools.device, non_blocking=True)


@cache
def _stream_of(device: Any, thread: int) -> Any:
    """PyTorch deals out 32 streams in turn, the model's among them, and caches memory for each."""
    return device.Stream()


def _scatter(
    pool: torch.Tensor, page: torch.Tensor, slot: torch.Tensor, part: slice, rows: torch.Tensor
) -> None:
    sent = _indexable(rows.to(pool.device, non_blocking=True)).view(len(rows), pool.shape[1], -1)
    _indexable(pool).transpose(1, 2)[page[part], slot[part]] = sent


def _indexable(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch cannot scatter 8-bit floats."""
    return tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
