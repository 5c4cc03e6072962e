"""A router's models each keep their prompts, through loading and unloading."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from harness import EXACT, Server, model_path, slot_version, tokens, until
from turns import assert_as_computed, faults, last

MODELS = {"one": "llama", "other one": "llama-other", "hybrid": "jamba"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    made = tmp_path_factory.mktemp("models")
    for name, model in MODELS.items():
        shutil.copy(model_path(model), made / f"{name}.gguf")
    return made


@pytest.fixture(scope="module")
def router(folder: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    store = tmp_path_factory.mktemp("router") / "store"
    flags = [*EXACT, "--models-dir", folder, "--models-max", "1", "--api-key", "key"]
    with Server(None, *flags, store=store, key="key") as server:
        assert not loaded(server)
        yield server
        assert faults(server) == 0


def loaded(server: Server) -> list[str]:
    listed = server.request("GET", "/models").json()["data"]
    return sorted(model["id"] for model in listed if model["status"]["value"] != "unloaded")


def test_model_is_saved_before_another_takes_its_place(router: Server) -> None:
    prompt = tokens(100)
    answers = {}
    for name in MODELS:
        answers[name] = router.complete(prompt, model=name)["tokens"]
        assert last(router).reused == 0
    for name, answer in answers.items():
        assert assert_as_computed(router, prompt + answer, model=name).restored == 103


@pytest.mark.parametrize("path", ["/models/unload", "/tokenize"])
def test_model_is_saved_before_any_request_that_unloads_it(router: Server, path: str) -> None:
    prompt = tokens(100, len(path))
    router.complete(prompt, model="one")
    router.post(path, model="one" if "unload" in path else "hybrid", content="a")
    until(lambda: "one" not in loaded(router))
    router.complete(prompt, model="one")
    assert last(router).restored == 99


def test_clients_of_two_models_take_turns_and_lose_nothing(router: Server) -> None:
    def converse(name: str, seed: int) -> None:
        chat = tokens(50, seed)
        for step in range(4):
            answer = router.complete(chat, model=name)
            assert answer["timings"]["cache_n"] == (len(chat) - 2 if step else 0)
            chat += [*answer["tokens"], 41]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(converse, ["one", "other one"] * 2, [20, 21, 22, 24]))


def test_request_that_loads_nothing_by_itself_loads_nothing(router: Server) -> None:
    router.complete("abc", model="one")
    body = {"prompt": "abc", "model": "hybrid", "n_predict": 1}
    assert router.request("POST", "/completion?autoload=false", body).status == 400
    assert router.request("POST", "/completion", body, {}).status == 401
    assert router.request("POST", "/completion", body | {"model": "none"}).status == 400
    assert loaded(router) == ["one"]


def test_new_weights_under_an_old_name_get_no_old_tokens(router: Server, folder: Path) -> None:
    prompt = tokens(100, 3)
    router.complete(prompt, model="one")
    router.lines("stored slot .: 103 tokens", at_least=1)
    router.complete("abc", model="hybrid")
    shutil.copy(model_path("llama-one-weight"), folder / "one.gguf")
    router.complete(prompt, model="one")
    assert last(router).reused == 0


def test_models_are_kept_side_by_side_and_known_by_their_aliases(
    folder: Path, store: Path, tmp_path: Path
) -> None:
    presets = tmp_path / "presets.ini"
    sections = [f"[{name}]\nmodel = {folder}/hybrid.gguf\nalias = {name}-too\n" for name in "ab"]
    presets.write_text("".join(sections) + "cache-type-k = f32\n")
    with Server(None, "--models-preset", presets, "--no-models-autoload", store=store) as server:
        assert server.request("POST", "/completion", {"prompt": "a", "model": "a"}).status == 400
        assert not loaded(server)
        for name in "ab":
            server.post("/completion?autoload=true", prompt=tokens(100), n_predict=1, model=name)
            assert last(server).reused == 0
        for name in ["a-too", "b-too"]:
            server.complete(tokens(100), model=name)
            assert last(server).computed == 1
        assert server.interrupt() == 0


def test_stream_that_outlives_its_client_can_be_stopped(folder: Path, store: Path) -> None:
    """A release goes on with a stream that has a name, and a save would wait for its end."""
    body = {"prompt": "a", "model": "one", "stream": True, "n_predict": 10**9, "ignore_eos": True}
    with Server(None, "--models-dir", folder, "--context-shift", store=store) as server:
        link = server.send("POST", "/completion", body, {"X-Conversation-Id": "chat"})
        with closing(link), closing(link.getresponse()) as response:
            assert response.readline().startswith(b"data: ")
        server.lines(", 0 reused", at_least=1)
        stopped = server.request("DELETE", "/v1/stream?conv_id=chat")
        assert stopped.status == (204 if slot_version() > 2 else 404)
        assert server.stop() == 0


def test_options_of_a_preset_are_part_of_the_identity(store: Path, tmp_path: Path) -> None:
    presets = tmp_path / "presets.ini"
    options = {"plain": "", "same": "temp = 0.5", "scaled": "rope-freq-scale = 0.99"}
    lines = [f"[{name}]\nmodel = {model_path('llama')}\n{more}\n" for name, more in options.items()]
    presets.write_text("".join(lines))
    with Server(None, "--models-preset", presets, "--models-max", "1", store=store) as server:
        answers = [server.complete(tokens(100), model=name) for name in options]
    assert [answer["timings"]["cache_n"] for answer in answers] == [0, 99, 0]
