"""A simulated accelerator, which does no work until it must."""

import math
import weakref
from collections import Counter, deque
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from kvkeep import staging

GARBAGE = 0x55
CUDA = torch.device("cuda")


class Stream:
    def __init__(self):
        self.queue, self.done = deque(), 0

    def run(self, until=math.inf):
        with torch.inference_mode(), torch._C.DisableTorchFunction():
            while self.queue and self.done < until:
                self.queue.popleft()()
                self.done += 1


class Event:
    def __init__(self, device, blocking):
        self.device, self.blocking = device, blocking

    def record(self, stream):
        self.stream = stream
        self.place = self.stream.done + len(self.stream.queue)

    def wait(self):
        self.device.current.queue.append(lambda: self.stream.run(self.place))

    def synchronize(self):
        assert self.blocking, "the thread would spin"
        self.stream.run(self.place)


def address(tensor):
    """Of the storage itself, since every empty one has the same data pointer."""
    return tensor.untyped_storage()._cdata


class Device(TorchFunctionMode):
    """Stands for `torch.cuda`, and queues each operation on memory that it calls its own."""

    def __init__(self):
        self.streams = []
        self.current = self.main = self.Stream()
        self.owners, self.pinned = {}, set()
        self.spare, self.pinned_bytes = Counter(), 0
        self.borrowed, self.recorded = set(), set()
        self.on_transfer = lambda: None

    def Stream(self):  # noqa: N802
        self.streams.append(Stream())
        return self.streams[-1]

    def Event(self, blocking=False):  # noqa: N802
        return Event(self, blocking)

    def current_stream(self, device):
        return self.current

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    def allocate(self, tensor, stream=None):
        torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(GARBAGE)
        self.owners[address(tensor)] = stream, object()
        weakref.finalize(tensor.untyped_storage(), self.owners.pop, address(tensor))
        return tensor

    def pin(self, tensor):
        """As PyTorch does: in powers of two, reused once no copy is queued, and never freed."""
        size, where = 1 << (tensor.nbytes - 1).bit_length(), address(tensor)
        if self.spare[size]:
            self.spare[size] -= 1
        else:
            self.pinned_bytes += size
        self.pinned.add(where)
        weakref.finalize(tensor.untyped_storage(), self.pinned.remove, where)
        weakref.finalize(tensor.untyped_storage(), self.spare.update, [size])
        return tensor

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if kwargs.pop("pin_memory", False):
            return self.pin(function(*args, **kwargs))
        if name == "empty" and str(kwargs.get("device")) == "cuda":
            return self.allocate(function(*args, **kwargs | {"device": "cpu"}))
        if name == "to":
            args = self.allocate(torch.empty_like(args[0]), self.current), args[0]
            function, name = torch.Tensor.copy_, "copy_"
        tensors = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        if not (ours := [self.owners[address(x)] for x in tensors if address(x) in self.owners]):
            return function(*args, **kwargs)
        if function == torch.Tensor.is_cpu.__get__:
            return False
        if function == torch.Tensor.device.__get__:
            return CUDA
        for x in tensors:
            if address(x) not in self.owners:
                assert name == "copy_", "an operand is on the host"
                assert kwargs.get("non_blocking"), "the copy would stop the thread"
                assert address(x) in self.pinned, "the copy is not from or to pinned memory"
                assert x.is_contiguous(), "the copy would go through pageable memory"
                self.on_transfer()
        if name in ("__setitem__", "copy_", "fill_", "zero_"):
            result = args[0]
            self.current.queue.append(lambda: function(*args, **kwargs))
        else:
            # This run gives a view, or only the shape: an index may not have arrived yet.
            indexes = [torch.zeros_like(x) if torch.is_tensor(x) else x for x in args[1:]]
            result = function(args[0], *indexes, **kwargs)
            if not isinstance(result, torch.Tensor) or address(result) in self.owners:
                return result
            self.allocate(result, self.current)
            self.current.queue.append(lambda: result.copy_(function(*args, **kwargs)))
        self.borrowed |= {(x, self.current) for x in ours if x[0] not in (None, self.current)}
        return result

    def record_stream(self, tensor, stream):
        self.recorded.add((self.owners[address(tensor)], stream))

    def assert_only_the_model_has_work(self):
        assert not any(x.queue for x in self.streams if x is not self.main)


@pytest.fixture(name="gpu")
def simulated_gpu(monkeypatch):
    device = Device()
    monkeypatch.setattr(torch, "get_device_module", lambda _: device)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *args: device.record_stream(*args))
    monkeypatch.setattr(staging, "BUFFER_BYTES", 1 << 12)
    yield device
    assert device.borrowed <= device.recorded, "memory may be reused under another stream's copy"
