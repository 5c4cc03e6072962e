"""Reads and writes through a block table."""

import numpy as np
import pytest

import kvkeep
from kvkeep import Pages

HEADS, SIZE, PAGE, POOL, TOKENS = 3, 16, 32, 7, 100
TABLE = [5, 0, 6, 2]
EMPTY = -1.0
TENSORS = [kvkeep.Tensor(name, "f32", HEADS, SIZE) for name in ("keys", "values")]
LAYOUT = kvkeep.Layout([kvkeep.Layer(number, TENSORS) for number in range(2)])
ROWS = np.arange(4 * HEADS * TOKENS * SIZE, dtype="f4").reshape(4, HEADS, TOKENS, SIZE)


def plain(dtype="f4"):
    return list(np.full((4, POOL, HEADS, PAGE, SIZE), EMPTY, dtype))


def side_by_side(dtype="f4"):
    """Each token's K, then its V."""
    layers = np.full((2, POOL, PAGE, HEADS, 2 * SIZE), EMPTY, dtype).swapaxes(2, 3)
    return [x for layer in layers for x in (layer[..., :SIZE], layer[..., SIZE:])]


def transposed_keys(dtype="f4"):
    """For each head, K as [head size, tokens], then V as [tokens, head size]."""
    layers = np.full((2, POOL, HEADS, 2, PAGE * SIZE), EMPTY, dtype)
    keys = layers[:, :, :, 0].reshape(2, POOL, HEADS, SIZE, PAGE).swapaxes(3, 4)
    values = layers[:, :, :, 1].reshape(2, POOL, HEADS, PAGE, SIZE)
    return [keys[0], values[0], keys[1], values[1]]


def backwards(dtype="f4"):
    return [x[::-1, ::-1, ::-1, ::-1] for x in plain(dtype)]


every_form = pytest.mark.parametrize("form", [plain, side_by_side, transposed_keys, backwards])


def filled(pools, positions=range(TOKENS), table=TABLE, first=0):
    for pool, rows in zip(pools, ROWS, strict=True):
        for position in positions:
            entry, slot = divmod(position - first, PAGE)
            pool[table[entry], :, slot] = rows[:, position]
    return pools


def stored(store, name="s"):
    layers = store[name].read("numpy")
    return [rows for layer in layers.values() for rows in layer.values()]


@pytest.fixture
def frozen(store):
    store.session("s").extend(list(ROWS))
    with store["s"].frozen() as session:
        yield session


@every_form
@pytest.mark.parametrize("positions", [None, range(35, 99), range(40, 41), range(7, 7)])
def test_read_fills_only_the_slots_of_its_positions(frozen, form, positions):
    pools = form()
    frozen.read_into(pools, positions, pages=Pages(TABLE))
    wanted = range(TOKENS) if positions is None else positions
    assert np.array_equal(pools, filled(plain(), wanted))


def test_read_converts_leaves_out_and_reports_layers(frozen):
    pools, layers = transposed_keys("f8"), []
    pages = Pages(np.array([-1, 3, 1, 99]), first=5)
    out = [None, None, *pools[2:]]
    frozen.read_into(out, range(40, 90), pages=pages, dtype="f64", on_layer=layers.append)
    assert layers == [1]
    assert np.array_equal(pools[2:], filled(plain(), range(40, 90), *pages)[2:])


def test_pools_may_be_token_major(store):
    pools = [x.swapaxes(1, 2) for x in filled(plain())]
    store.session("s").extend(pools, pages=Pages(TABLE), tokens=TOKENS, order="tokens")
    back = plain()
    with store["s"].frozen() as session:
        assert session.layout == LAYOUT
        session.read_into([x.swapaxes(1, 2) for x in back], pages=Pages(TABLE), order="tokens")
    assert np.array_equal(back, filled(plain()))


@every_form
def test_saves_take_the_rows_after_their_base(store, form):
    def prompt(count):
        return kvkeep.Prompt(range(count), kvkeep.Model("m"), LAYOUT, session="s")

    pools = filled(form())
    base = store.save(prompt(45), None, pools, pages=Pages(TABLE)).base
    store.save(prompt(TOKENS), base, pools, pages=Pages(TABLE[1:], first=PAGE))
    assert np.array_equal(stored(store), ROWS)


def test_writer_copies_the_rows_at_once(store):
    pools = filled(transposed_keys())
    with store.writer() as writer:
        with pytest.raises(kvkeep.InvalidError, match="expect_position"):
            writer.extend("s", pools, pages=Pages(TABLE), tokens=40)
        writer.extend("s", pools, pages=Pages(TABLE), tokens=40, expect_position=0)
        writer.extend("s", pools, pages=Pages(TABLE), tokens=60, expect_position=40)
        pools[0][:] = 0
    assert np.array_equal(stored(store), ROWS)


@pytest.mark.parametrize(
    ("pages", "change", "message"),
    [
        (Pages([5, 0, 6, POOL]), None, "entry 3"),
        (Pages([5, -1, 6, 2]), None, "entry 1"),
        (Pages(TABLE[:3]), None, "must cover"),
        (Pages([]), None, "must cover"),
        (Pages(TABLE, first=1), None, "must cover"),
        (Pages(TABLE, first=-1), None, "first position"),
        (Pages([5, 0, 6, 2**32]), None, "32 bits"),
        (Pages([TABLE, TABLE]), None, "one sequence"),
        (Pages(TABLE), lambda x: x[:6], "entry 2"),
        (Pages(TABLE), lambda x: x[:0], r"give \[pages, 3, page tokens, 16\]"),
        (Pages(TABLE), lambda x: x[0], r"give \[pages, "),
        (Pages(TABLE), lambda x: x[:, :2], r"give \[pages, "),
        (Pages(TABLE), lambda x: x[:, :, :16], "pages of 16 tokens"),
        (Pages(TABLE), lambda x: x.astype("f8"), "is f32"),
        (
            Pages(TABLE),
            lambda x: np.lib.stride_tricks.as_strided(x, strides=(0, *x.strides[1:])),
            "page stride",
        ),
    ],
)
def test_bad_table_or_pool_is_refused_before_anything_is_written(
    store, frozen, pages, change, message
):
    pools = plain()
    given = [*pools[:3], change(pools[3]) if change else pools[3]]
    refusals = (kvkeep.InvalidError, kvkeep.WrongLayoutError)
    with pytest.raises(refusals, match=message):
        frozen.read_into(given, pages=pages)
    assert np.array_equal(pools, plain())
    with pytest.raises(refusals, match=message):
        store.session("new").extend(given, pages=pages, tokens=TOKENS, layout=LAYOUT)
    assert "new" not in store


def test_update_needs_a_count_and_a_pages_tuple(store):
    with pytest.raises(kvkeep.InvalidError, match="give tokens or ids"):
        store.session("s").extend(plain(), pages=Pages(TABLE))
    with pytest.raises(TypeError, match=r"kvkeep\.Pages"):
        store.session("s").extend(plain(), pages=[5, 0], tokens=1)
