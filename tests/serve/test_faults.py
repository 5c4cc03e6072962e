"""A fault of the store's costs time and a line, and the next request finds things well again."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import EXACT, Server, kvkeep, model_path, run, tokens
from keeping import restart, turn


def damage_a_row(store: Path, tmp_path: Path) -> None:
    """The last of the slot's last tensor, which is at the end of its file."""
    (entry,) = kvkeep("ls", store)
    kvkeep("export", store, entry["name"], tmp_path / "slot", "--format", "llama-slot")
    row = (tmp_path / "slot").read_bytes()[-32:]
    data = (store / "data.mdb").read_bytes()
    (store / "data.mdb").write_bytes(data.replace(row, bytes(len(row))))
    assert run("verify", store).returncode == 1


@pytest.mark.parametrize("model", ["llama", "gemma3", "jamba"])
def test_damage_is_passed_over_and_healed(store: Path, tmp_path: Path, model: str) -> None:
    with Server(model, *EXACT, store=store) as server:
        prompt = [*turn(server, tokens(100)).said, 41]
        server.stop()
        damage_a_row(store, tmp_path)
        server.start()
        computed = turn(server, prompt)
        assert computed.reused == 0
        assert server.lines("damaged")
        restart(server)
        assert turn(server, [*computed.said, 42]).restored == len(computed.said) - 1
    assert kvkeep("verify", store)["ok"]


def test_save_heals_damage_under_a_slot_that_was_never_restored(
    store: Path, tmp_path: Path
) -> None:
    with Server("llama", *EXACT, store=store) as server:
        said = turn(server, tokens(100)).said
        server.lines("stored slot", 1)
        (entry,) = kvkeep("ls", store)
        kvkeep("export", store, entry["name"], tmp_path / "slot", "--format", "llama-slot")
        with (store / "data.mdb").open("r+b") as data:
            data.seek(data.read().index((tmp_path / "slot").read_bytes()[-32:]))
            data.write(bytes(32))
        said = turn(server, [*said, 41]).said
        restart(server)
        assert turn(server, [*said, 42]).restored == len(said) - 1
    assert kvkeep("verify", store)["ok"]


def test_session_that_is_deleted_under_its_slot_is_stored_again(store: Path) -> None:
    with Server("gemma3", store=store) as server:
        said = turn(server, tokens(100)).said
        server.lines("stored slot", 1)
        kvkeep("rm", store, *[entry["name"] for entry in kvkeep("ls", store)])
        said = turn(server, [*said, 41]).said
        restart(server)
        assert turn(server, [*said, 42]).restored == len(said) - 1


def test_rows_that_overflow_are_not_stored(store: Path) -> None:
    """Only one request has the adapter, which takes V past what f16 holds."""
    with Server("llama", "--lora-scaled", f"{model_path('lora')}:0", store=store) as server:
        server.complete(tokens(40), 1, lora=[{"id": 0, "scale": 1e6}])
        server.lines("NaN or an infinity", 1)
        assert kvkeep("ls", store) == []


def test_full_disk_costs_a_line_until_there_is_room(tmp_path: Path) -> None:
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f'mount -t tmpfs -o size=24m none "{disk}" && exec "$@"'
    wrapper = ["unshare", "-rm", "sh", "-c", mount, "sh"]
    with Server("jamba", "--parallel", 1, store=disk / "store", wrapper=wrapper) as server:
        filler = Path(f"/proc/{server.process.pid}/root{disk}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(24 << 20))
        said = turn(server, tokens(300)).said
        server.lines("^kvkeep.*(disk|space)", 1)
        assert not server.lines("stored slot")
        filler.unlink()
        said = turn(server, [*said, 41]).said
        server.lines("stored slot", 1)
        turn(server, [120] * 400)
        assert turn(server, [*said, 42]).restored == len(said) - 1


def test_store_that_is_deleted_costs_no_answer(store: Path) -> None:
    with Server("llama-narrow", *EXACT, "--parallel", 1, store=store) as server:
        first = turn(server, tokens(100))
        server.lines("stored slot", 1)
        shutil.rmtree(store)
        turn(server, tokens(150, 1))
        assert turn(server, tokens(100)).said == first.said
        assert server.stop() == 0
        assert server.lines("slot 0 was not saved: .* was deleted")


def test_two_proxies_share_one_store(store: Path) -> None:
    def converse(server: Server, chat: list[int]) -> list[int]:
        for step in range(8):
            chat = turn(server, chat + tokens(10, step)).said
            turn(server, [120, *tokens(30, len(chat))])
        server.lines(f"stored slot 0: {len(chat) - 1} tokens", 1)
        return chat

    words = ["llama-narrow", *EXACT, "--parallel", "1"]
    with Server(*words, store=store) as one, Server(*words, store=store) as other:
        with ThreadPoolExecutor() as pool:
            chats = list(pool.map(converse, [one, other], [[*tokens(100), n] for n in (41, 42)]))
        for server, chat in zip([other, one], chats, strict=True):
            assert turn(server, [*chat, 43]).restored == len(chat) - 1
            assert server.metrics()["kvkeep_faults_total"] == 0
    assert kvkeep("verify", store)["ok"]
