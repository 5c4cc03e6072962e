"""PyTorch's tensors, in and out."""

import pytest
import torch
import torch._lazy.ts_backend

import kvkeep

ROWS = torch.arange(40.0).reshape(1, 2, 5, 4)
DTYPES = [
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.int64, torch.uint8, torch.uint16),
]


@pytest.fixture
def session(tmp_path):
    with kvkeep.open(tmp_path, durability="none") as store:
        yield store.session("s")


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return request.param


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_comes_back(session, device, dtype):
    generator = torch.Generator().manual_seed(1)
    noise = torch.randint(256, (2, 5, 4 * dtype.itemsize), dtype=torch.uint8, generator=generator)
    session.extend({0: {"keys": noise.view(dtype).to(device)}})
    back = session.read("torch", device=device)[0]["keys"]
    assert (back.dtype, back.device.type) == (dtype, device)
    assert torch.equal(back.cpu().view(torch.uint8), noise)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.mT.contiguous().mT,
        lambda x: x[:, 1:, 2:, ::2],
        lambda x: x[:, :, :1].expand(1, 2, 5, 4),
        lambda x: x.clone().requires_grad_() * 2,
        lambda x: torch.nn.Parameter(x),
        lambda x: torch.complex(x, x).conj().imag,
    ],
)
def test_any_tensor_goes_in(session, device, arrange):
    keys = arrange(ROWS.to(device))
    session.extend({0: {"keys": keys}}, state={0: {"ssm": keys}}, ids=torch.arange(keys.shape[2]))
    with session.frozen() as frozen:
        assert frozen.read()[0]["keys"] == keys[0].tolist()
        assert frozen.read_state("torch")[0]["ssm"].tolist() == keys.tolist()


def test_a_read_fills_a_slice_and_nothing_around_it(session, device):
    session.extend({0: {"keys": ROWS}}, state={0: {"ssm": ROWS}})
    rows, state = torch.zeros(2, 1, 2, 9, 4, device=device)
    with session.frozen() as frozen:
        frozen.read_into([rows[:, :, 1:6]])
        frozen.read_state_into([state[:, :, 1:6]])
    for filled in (rows, state):
        assert torch.equal(filled.cpu(), torch.nn.functional.pad(ROWS, (0, 0, 1, 3)))


def test_strided_tensors_are_not_copied(session):
    keys = torch.ones(512, 4, 64, dtype=torch.bfloat16).transpose(0, 1)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        session.extend([keys, keys])
        with session.frozen() as frozen:
            frozen.read_into([keys, keys])
        torch.empty(8, dtype=torch.uint8)
    assert sum(max(x.self_cpu_memory_usage, 0) for x in profile.events()) == 8


def shrunk():
    tensor = ROWS.clone()
    tensor.untyped_storage().resize_(16)
    return tensor


@pytest.mark.parametrize(
    "make", [ROWS.half, ROWS.bool, ROWS.to_sparse, lambda: ROWS.to("meta"), shrunk]
)
def test_a_tensor_that_does_not_fit_is_refused_both_ways(session, make):
    session.extend({0: {"keys": ROWS}})
    with pytest.raises(kvkeep.InvalidError):
        session.extend([make()])
    with session.frozen() as frozen, pytest.raises(kvkeep.InvalidError):
        frozen.read_into([make()])


def test_a_read_does_not_go_behind_autograd(session):
    session.extend({0: {"keys": ROWS}})
    with session.frozen() as frozen, pytest.raises(kvkeep.InvalidError, match="detach"):
        frozen.read_into([ROWS.clone().requires_grad_()])


def test_a_tensor_on_another_device_goes_through_a_copy(session):
    # The one device beside the CPU that every build has.
    torch._lazy.ts_backend.init()
    session.extend({0: {"keys": ROWS.to("lazy")}})
    out = torch.zeros_like(ROWS).to("lazy")
    with session.frozen() as frozen:
        frozen.read_into([out])
    back = session.read("torch", device="lazy")[0]["keys"]
    assert back.device.type == "lazy"
    assert out.cpu().tolist() == [back.cpu().tolist()] == ROWS.tolist()


def test_pool_is_used_in_place_or_refused(session):
    pool = torch.arange(120.0, dtype=torch.bfloat16).reshape(5, 2, 4, 3).mT
    session.extend({0: {"keys": pool}}, pages=kvkeep.Pages(torch.tensor([4, 1])), tokens=5)
    back = torch.zeros_like(pool)
    with session.frozen() as frozen:
        frozen.read_into([back], pages=kvkeep.Pages([0, 2]))
        with pytest.raises(kvkeep.InvalidError, match="on the CPU"):
            frozen.read_into([back.to("meta")], pages=kvkeep.Pages([0, 2]))
    assert torch.equal(back[0], pool[4])
    assert torch.equal(back[2, :, :2], pool[1, :, :2])
    assert not back[2, :, 2].any()
    with pytest.raises(kvkeep.InvalidError, match="on the CPU"):
        session.extend([pool.to("meta")], pages=kvkeep.Pages([0, 1]), tokens=1)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64, torch.uint8, torch.uint32])
def test_ids_are_read_where_they_are(dtype, device, monkeypatch):
    ids = torch.arange(12, device=device).to(dtype)
    forms = [ids, ids[None, 3:], ids[::5], ids.view(4, 3)[:, 1], ids[1].expand(3), ids[:0]]
    expected = [x.flatten().tolist() for x in forms]
    monkeypatch.setattr(torch.Tensor, "tolist", None)
    assert [kvkeep.Prompt(x, "m").ids.tolist() for x in forms] == expected


def test_bad_ids_are_refused():
    for ids, words in [([1, 2**31], "32 bits"), ([[1], [2]], "batch")]:
        with pytest.raises(kvkeep.InvalidError, match=words):
            kvkeep.Prompt(torch.tensor(ids), "m")
    with pytest.raises(TypeError, match="integers"):
        kvkeep.Prompt(torch.ones(2), "m")
