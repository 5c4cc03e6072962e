"""Sessions made through the Python package, and all that can be seen of them."""

import hashlib

import numpy as np

import kvkeep
from kvkeep import Layer, Layout, Model

MODEL = Model("test", fields={"rope": "10000"}, notes={"made": "here"})
MIB = 1 << 20


def plain(row_bytes, layers=2):
    return Layout.uniform(layers, "u8", 1, row_bytes // layers // 2)


def mixed(row_bytes):
    """Full and sliding layers in turn, recurrent state and coordinates."""
    tensors = [("keys", "u8", 2, row_bytes // 8), ("values", "u8", 1, row_bytes // 4)]
    states = [("conv", "u8", (3, 50)), ("ssm", "u8", (700,))]
    layers = [Layer(0, tensors), Layer(1, tensors, window=40, sinks=2), Layer(3, states=states)]
    return Layout([*layers, Layer(4, tensors), Layer(5, tensors, window=40, sinks=2)], coords=2)


def grow(store, name, layout, ids, /, noise=0, **update):
    """A row follows from its id, its position and `noise`, however the tokens are batched."""
    start = store[name].info().position if name in store else 0
    ids = list(ids)
    rows = [
        np.stack(
            [
                np.random.default_rng([noise, index, start + i, token]).integers(
                    0, 256, tensor.heads * tensor.head_size, np.uint8
                )
                for i, token in enumerate(ids)
            ]
        )
        for index, (_, tensor) in enumerate(layout.tensors)
    ]
    random = np.random.default_rng([noise, start, *ids])
    if layout.states:
        update.setdefault(
            "state", [random.integers(0, 256, s.shape, np.uint8) for _, s in layout.states]
        )
    if layout.coords:
        update["coords"] = [[token, 7] for token in ids]
    update = {"ids": ids, "model": MODEL, **update}
    return store.session(name).extend(rows, tokens=len(ids), layout=layout, **update)


def _digest(arrays):
    found = hashlib.sha256()
    for layer in arrays.values():
        for array in layer.values():
            found.update(array.tobytes())
    return found.hexdigest()


def _contents(session: kvkeep.FrozenSession):
    state = _digest(session.read_state("numpy")) if session.state_position else None
    return _digest(session.read("numpy")), state


def everything(store, name="chat"):
    with store[name].frozen() as session:
        plain_fields = "position seq_len sinks inexact_from state_position resume_position scope"
        plain_fields += " history has_ids pinned max_checkpoints layout"
        return {
            **{field: getattr(session, field) for field in plain_fields.split()},
            "model": (session.model.name, dict(session.model.fields), dict(session.model.notes)),
            "ids": session.ids() if session.has_ids else None,
            "coords": session.coords() if session.layout.coords and session.position else None,
            "spans": session.spans(),
            "metadata": session.metadata(),
            "contents": _contents(session),
            "checkpoints": [
                (at.position, at.label, _contents(session.at(at.position)))
                for at in session.checkpoints()
            ],
        }
