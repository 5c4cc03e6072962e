"""The formats that take options of their own."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import kvkeep

ROWS = np.arange(4 * 2 * 5 * 3, dtype="f2").reshape(2, 2, 2, 5, 3)


@pytest.fixture
def session(store):
    layout = kvkeep.Layout.uniform(2, "f16", 2, 3)
    store.session("chat").extend(list(ROWS.reshape(4, 2, 5, 3)), layout=layout)
    return store["chat"]


def test_npy_by_its_ending_or_by_name(session, tmp_path):
    session.export(tmp_path / "all.npy")
    assert np.array_equal(np.load(tmp_path / "all.npy"), ROWS)
    session.export(tmp_path / "part", "npy", layer=1, tensor="keys", positions=range(1, 4))
    assert np.array_equal(np.load(tmp_path / "part"), ROWS[1, 0, :, 1:4])


@pytest.mark.parametrize(("layout", "has_offset"), [(None, True), ("0.31", False), ("0.32", True)])
def test_mlx_in_either_layout(store, session, tmp_path, layout, has_offset):
    session.export(tmp_path / "cache", "mlx", mlx_layout=layout)
    assert ("0.2" in load_file(tmp_path / "cache")) == has_offset
    store.session("again").import_file(tmp_path / "cache")
    assert store["again"].read() == session.read()


def test_mlx_with_the_model_to_load(store, session, tmp_path):
    session.export(tmp_path / "cache", "mlx", model="org/tiny")
    store.session("again").import_file(tmp_path / "cache")
    assert store["again"].info().model.name == "org/tiny"


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("mlx", {"mlx_layout": "A"}),
        ("mlx", {"layer": 0}),
        ("mlx", {"model": ""}),
        ("mlx", {"model": "x" * 4097}),
        ("safetensors", {"model": "org/tiny"}),
        ("safetensors", {"positions": range(2)}),
        ("npy", {"positions": range(0, 4, 2)}),
        ("npy", {"positions": range(-1, 4)}),
        ("npy", {"layer": -1}),
    ],
)
def test_wrong_options_write_nothing(session, tmp_path, format, options):
    with pytest.raises(kvkeep.InvalidError):
        session.export(tmp_path / "file", format, **options)
    assert not (tmp_path / "file").exists()
