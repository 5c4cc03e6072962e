"""Lists, buffers and NumPy's arrays, in and out."""

import ctypes
import tracemalloc
from array import array

import ml_dtypes
import numpy as np
import pytest

import kvkeep
from kvkeep import Layer, Layout, State, Tensor

DTYPES = [
    *("f8", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
]
ROWS = np.arange(2 * 5 * 4, dtype="f4").reshape(2, 5, 4)


def put(store, keys, **update):
    store.session("s").extend({0: {"keys": keys}}, **update)
    return store["s"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_comes_back(store, dtype):
    noise = np.random.default_rng(1).bytes(40 * np.dtype(dtype).itemsize)
    keys = np.frombuffer(noise, dtype).reshape(2, 5, 4)
    back = put(store, keys).read("numpy")[0]["keys"]
    assert (back.dtype, back.shape, back.tobytes()) == (keys.dtype, keys.shape, noise)


@pytest.mark.parametrize("dtype", DTYPES)
def test_lists_take_the_dtype_of_the_layout(store, dtype):
    layout = Layout([Layer(0, [Tensor("keys", kvkeep.dtype_of(np.dtype(dtype)), 1, 2)])])
    session = put(store, [[[1, 2.0], [3, 4]]], layout=layout)
    assert session.read() == {0: {"keys": [[[1, 2], [3, 4]]]}}
    assert session.read("numpy")[0]["keys"].dtype == dtype


def test_lists_keep_64_bit_integers_and_refuse_what_does_not_fit(store):
    session = put(store, [[2**64 - 1]], layout=Layout([Layer(0, [Tensor("keys", "u64", 1, 1)])]))
    for bad in (-1, 0.5, 2**64):
        with pytest.raises(kvkeep.InvalidError):
            put(store, [[bad]])
    assert session.read()[0]["keys"] == [[[2**64 - 1]]]


ARRANGEMENTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "gapped": lambda x: np.repeat(x, 2, axis=2)[:, :, ::2],
    "token_major": lambda x: x.transpose(1, 0, 2).copy().transpose(1, 0, 2),
    "batch": lambda x: x.copy()[None],
    "flat": lambda x: x.transpose(1, 0, 2).reshape(5, 8),
    "flat_batch": lambda x: x.transpose(1, 0, 2).reshape(1, 5, 8),
    "unaligned": lambda x: np.frombuffer(bytearray(1) + x.tobytes(), "f4", offset=1).reshape(
        2, 5, 4
    ),
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_any_strides_go_in_and_out(store, arrange):
    session = put(store, arrange(ROWS), layout=Layout([Layer(0, [Tensor("keys", "f32", 2, 4)])]))
    assert (session.read("numpy")[0]["keys"] == ROWS).all()
    out = arrange(np.zeros_like(ROWS))
    with session.frozen() as frozen:
        frozen.read_into([out])
    assert (out == arrange(ROWS)).all()


@pytest.mark.parametrize(
    "keys",
    [
        ROWS.astype(">f4"),
        np.broadcast_to(ROWS[:, :1], (2, 5, 4)),
        np.broadcast_to(np.float32(7), (2, 5, 4)),
        memoryview(array("f", ROWS.flat)).cast("B").cast("f", (2, 5, 4)),
        (ctypes.c_float * 4 * 5 * 2).from_buffer_copy(ROWS),
    ],
)
def test_other_memory_gives_the_same_numbers(store, keys):
    assert put(store, keys).read()[0]["keys"] == np.asarray(keys).tolist()


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (ROWS, "layer number"),
        ({"keys": ROWS, "values": ROWS}, "layer number"),
        ({0: (ROWS, ROWS)}, "layer number"),
        ([(ROWS, ROWS), (ROWS, ROWS)], "flatten the list"),
    ],
)
def test_tensors_in_another_form_make_no_session(store, tensors, words):
    with pytest.raises((TypeError, kvkeep.InvalidError), match=words):
        store.session("s").extend(tensors)
    assert list(store) == []


def test_strided_arrays_are_not_copied(store):
    keys = np.ones((2048, 4, 128), "f4").transpose(1, 0, 2)
    tracemalloc.start()
    with put(store, keys).frozen() as frozen:
        frozen.read_into([keys])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < keys.nbytes / 10


def test_order_ranges_and_layers(store):
    session = store.session("s")
    session.extend([ROWS.transpose(1, 0, 2) + i for i in range(4)], order="tokens")
    part = session.read("numpy", range(1, 3), layers=[1], order="tokens")
    assert list(part) == [1]
    assert (part[1]["values"] == ROWS.transpose(1, 0, 2)[1:3] + 3).all()
    assert session.read("list", range(2, 2))[0]["keys"] == [[], []]
    for positions in (range(3, 7), range(10**15)):
        with pytest.raises(kvkeep.NotHeldError):
            session.read("numpy", positions)
    with pytest.raises(KeyError):
        session.read(layers=[2])


@pytest.mark.parametrize(
    ("keys", "update"),
    [
        (ROWS.astype("f8"), {}),
        (ROWS.astype("i4"), {}),
        (ROWS.astype(object), {}),
        (ROWS[:1], {}),
        (ROWS[:, :, :3], {}),
        (ROWS[0, 0], {}),
        (np.stack([ROWS, ROWS]), {}),
        (ROWS, {"tokens": 6}),
        (ROWS, {"tokens": 4}),
        (ROWS[:, :0], {"tokens": 1000}),
        (ROWS, {"tokens": 5, "ids": [1]}),
        (ROWS, {"coords": [[1]] * 5}),
        (ROWS, {"rewind_to": -1}),
        ([[[1, 2, 3, 4]], [[1, 2, 3]]], {}),
    ],
)
def test_input_that_does_not_fit_changes_nothing(store, keys, update):
    revision = put(store, ROWS).info().revision
    with pytest.raises(kvkeep.InvalidError):
        put(store, keys, **update)
    assert store["s"].info().revision == revision


@pytest.mark.parametrize(
    "out",
    [
        np.zeros((2, 4, 4), "f4"),
        np.zeros((2, 0, 4), "f4"),
        np.zeros((2, 5, 4), "f2"),
        np.zeros((2, 5, 4), ">f4"),
        np.frombuffer(bytes(160), "f4").reshape(2, 5, 4),
        np.lib.stride_tricks.as_strided(np.zeros(8, "f4"), (2, 5, 4), (16, 0, 4)),
    ],
)
def test_output_that_does_not_fit_is_left_alone(store, out):
    with put(store, ROWS).frozen() as frozen, pytest.raises(kvkeep.InvalidError):
        frozen.read_into([out])
    assert not out.any()


def test_quantised_rows_are_bytes_in_arrays_and_numbers_in_lists(store):
    layout = Layout([Layer(0, [Tensor("keys", "q8_0", 1, 32), Tensor("raw", "ggml_20", 1, 3)])])
    numbers = [[[127.0, *range(31)]]]
    session = store.session("s")
    session.extend([numbers, [[[1, 2, 255]]]], layout=layout)
    stored = session.read("numpy")
    assert stored[0]["keys"].shape == (1, 1, 34)
    session.extend(stored)
    assert session.read() == {0: {"keys": [numbers[0] * 2], "raw": [[[1, 2, 255]] * 2]}}


def test_state_goes_in_with_any_strides_and_its_shape_is_checked(store):
    session = store.session("s")
    session.extend(state={3: {"ssm": ROWS.T}}, tokens=2)
    assert session.info().layout == Layout([Layer(3, states=[State("ssm", "f32", (4, 5, 2))])])
    with pytest.raises(kvkeep.WrongLayoutError, match=r"give \[4, 5, 2\]"):
        session.extend(state=[ROWS])
    with session.frozen() as frozen:
        assert (frozen.read_state("numpy")[3]["ssm"] == ROWS.T).all()
        assert frozen.read_state()[3]["ssm"] == ROWS.T.tolist()
        with pytest.raises(kvkeep.InvalidError, match="contiguous"):
            frozen.read_state_into([np.zeros_like(ROWS).T])


def test_views_cover_what_is_held_and_cannot_be_written(store):
    keys = np.random.default_rng(1).random((2, 900, 64), "f4")
    with put(store, keys, window_size=800, sinks=3).frozen() as frozen:
        runs = list(frozen.views(0, kind="numpy"))
        _, memory = next(frozen.views(0))
    assert [p for positions, _ in runs for p in positions] == [0, 1, 2, *range(100, 900)]
    for positions, run in runs:
        assert (run == keys[:, positions].transpose(1, 0, 2)).all()
        with pytest.raises(ValueError, match="WRITEABLE"):
            run.flags.writeable = True
    assert (memory.readonly, memory[0, 1, 2]) == (True, keys[1, 0, 2])


def test_neither_numpy_nor_torch_is_imported_unasked(script):
    assert (
        script("""
        import sys, kvkeep
        kvkeep.open("s").session("a").update([1], [2])
        print({"numpy", "torch"} & set(sys.modules))
        """)
        == "set()\n"
    )


def test_digest_is_xxh3_128_of_the_buffers_in_a_row():
    assert kvkeep.digest().hex() == "99aa06d3014798d86001c324468d497f"
    assert kvkeep.digest(b"ab", ROWS) == kvkeep.digest(b"ab" + ROWS.tobytes())
    assert kvkeep.digest(b"ab") != kvkeep.digest(b"ba")


INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">i2", ">u8"]


def ids_of(given):
    return kvkeep.Prompt(given, "m").ids.tolist()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ids_come_in_any_integer_dtype_with_any_strides(dtype):
    limits = np.iinfo(dtype)
    ids = np.array([max(limits.min, -(2**31)), 1, 2, 3, min(limits.max, 2**31 - 1)], dtype)
    odd = np.frombuffer(b"." + ids.tobytes(), dtype, offset=1)
    column = np.stack([ids, ids], 1)[:, 0]
    for given in (ids, ids[::-2], ids[None], odd, column, np.broadcast_to(ids[1], 4), ids[:0]):
        assert ids_of(given) == given.ravel().tolist()
        if given.dtype.isnative:
            assert ids_of(memoryview(given)) == given.ravel().tolist()


def test_ids_come_in_any_buffer_and_are_copied():
    for given in (array("q", [1, 2]), bytearray([1, 2]), (ctypes.c_uint16 * 2)(1, 2)):
        prompt = kvkeep.Prompt(given, "m")
        given[0] = 9
        assert prompt.ids == array("i", [1, 2])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("i8", 2**31),
        ("i8", -(2**31) - 1),
        ("i8", 2**32),
        ("u4", 2**31),
        ("u8", 2**64 - 1),
        ("O", 2**70),
    ],
)
def test_an_id_past_32_bits_is_refused(dtype, value):
    with pytest.raises(kvkeep.InvalidError, match="32 bits"):
        ids_of(np.array([1, value, 2], dtype))


def test_ids_are_one_sequence_of_integers():
    for given in (np.ones(2), np.ma.array([1, 2], mask=[0, 1]), np.array(1), array("d", [1])):
        with pytest.raises(TypeError):
            ids_of(given)
    with pytest.raises(kvkeep.InvalidError, match=r"shape \[2, 3\].*batch"):
        ids_of(np.ones((2, 3), int))


def test_ids_never_become_a_list():
    ids = np.arange(1000, 1_001_000)
    tracemalloc.start()
    kvkeep.Prompt(ids, "m")
    kvkeep.History().extended(ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(ids)


def test_an_update_takes_arrays_of_ids_and_coordinates(store):
    coords = np.arange(15, dtype="u2").reshape(3, 5).T
    session = put(store, ROWS, ids=np.arange(10)[None, ::2], coords=coords)
    assert session.ids() == [0, 2, 4, 6, 8]
    with store.snapshot() as snapshot:
        assert [list(x) for x in snapshot["s"].coords()] == coords.tolist()
