"""Each route's prompt is foreseen and kept, and what cannot be kept is answered all the same."""

import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import EXACT, Server, kvkeep, model_path, slot_version, text, tokens
from turns import assert_same, empty_slots, faults, last, turns

FLAGS = [*EXACT, "--chat-template-file", Path(__file__).with_name("thinking.jinja")]
SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "integer"}}}
TOOL = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
Pair = tuple[Server, Server]


@pytest.fixture(scope="module")
def pair(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pair]:
    store = tmp_path_factory.mktemp("routes") / "store"
    with (
        Server("llama-narrow", *FLAGS, store=store) as proxy,
        Server("llama-narrow", *FLAGS) as bare,
    ):
        yield proxy, bare
        assert faults(proxy) == 0


def chat(words: str) -> dict[str, Any]:
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"z":"y"}'}}
    messages = [
        {"role": "system", "content": words},
        {"role": "user", "content": [{"type": "text", "text": "a\0é"}]},
        {"role": "assistant", "reasoning_content": "hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "seen"},
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}


def responses(words: str) -> dict[str, Any]:
    said = [{"type": "output_text", "text": "well"}]
    items = [
        {"role": "user", "content": "first"},
        {"type": "message", "role": "assistant", "content": said},
        {"role": "user", "content": [{"type": "input_text", "text": word} for word in "ab"]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
        {"type": "message", "role": "assistant", "content": said},
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{"z":"y"}'},
        {"type": "function_call", "call_id": "d", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "seen"},
        {
            "type": "function_call_output",
            "call_id": "d",
            "output": [{"type": "input_text", "text": "too"}],
        },
    ]
    return {"instructions": words, "input": items, "tools": [{"type": "function", **TOOL}]}


def anthropic(words: str) -> dict[str, Any]:
    answer = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "well", "cache_control": {"type": "ephemeral"}},
        {"type": "tool_use", "id": "c", "name": "look", "input": {"z": "y", "a": 1}},
        {"type": "tool_use", "id": "d", "name": "look", "input": {}},
    ]
    parts = [{"type": "text", "text": word} for word in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "c", "content": "seen"},
        {"type": "tool_result", "tool_use_id": "d", "content": parts},
    ]
    system = ["x-anthropic-billing-header: cc_version=2; cch=a5145;", words]
    return {
        "system": [{"type": "text", "text": part} for part in system],
        "messages": [
            {"role": "user", "content": "first"},
            {"role": "assistant", "content": answer},
            {"role": "user", "content": results},
        ],
        "tools": [{"name": "look", "description": "Looks.", "input_schema": SCHEMA}],
    }


def gist(body: bytes) -> list[str]:
    """An answer's words and refusals, whatever its route."""
    return re.findall(r'"(?:content|text|delta|message)":"((?:[^"\\]|\\.)*)"', body.decode())


CACHED = {
    "chat": ("/v1/chat/completions", chat),
    "short chat route": ("/chat/completions", chat),
    "responses": ("/v1/responses", responses),
    "responses to a string": ("/v1/responses", lambda words: {"input": words}),
    "messages": ("/v1/messages", anthropic),
    "text": ("/v1/completions", lambda words: {"prompt": words}),
    "one in a list": ("/v1/completions", lambda words: {"prompt": [words]}),
    "ids": ("/completion", lambda words: {"prompt": list(words.encode())}),
    "ids and text": ("/completions", lambda words: {"prompt": [50, words, 60]}),
    "own slot": ("/completion", lambda words: {"prompt": words, "id_slot": 6}),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", CACHED)
def test_whole_prompt_comes_back_from_the_store(pair: Pair, name: str, stream: bool) -> None:
    proxy, bare = pair
    path, make = CACHED[name]
    body = make(text(200, (name, stream))) | {"stream": stream, "temperature": 0}
    body |= {"max_output_tokens" if "responses" in path else "max_tokens": 3}
    expected = bare.request("POST", path, body)
    assert expected.status == 200, expected.body
    assert gist(proxy.request("POST", path, body).body) == gist(expected.body)
    first = last(proxy)
    assert first.computed >= 195
    assert first.reused + first.computed == first.prompt
    empty_slots(proxy)
    assert gist(proxy.request("POST", path, body).body) == gist(expected.body)
    again = last(proxy)
    assert (again.prompt, again.restored, again.computed) == (first.prompt, first.prompt - 1, 1)


def test_clients_own_slot_is_the_one_used(pair: Pair) -> None:
    assert [pair[0].complete("abc", id_slot=i)["id_slot"] for i in [2, 1, 7]] == [2, 1, 3]


TEXT = '"temperature":0,"n_predict":3,"prompt":"abc"'
OTHERS = {
    "several prompts": ("/completion", '{"temperature":0,"n_predict":3,"prompt":["abc","def"]}'),
    "several answers": ("/v1/completions", f'{{{TEXT},"n":4}}'),
    "no caching": ("/completion", f'{{{TEXT},"cache_prompt":false}}'),
    "any slot": ("/completion", f'{{"id_slot":-1,{TEXT}}} \n'),
    "odd slot": ("/completion", f'{{{TEXT},"id_slot":"0"}}'),
    "huge number": ("/completion", f'{{{TEXT},"seed":18446744073709551615}}'),
    "byte order mark": ("/completion", f"\ufeff{{{TEXT}}}"),
    "NUL in a key": ("/completion", f'{{{TEXT},"a\\u0000":1}}'),
    "too long": ("/completion", json.dumps({"prompt": text(5000)})),
    "wrong ids": ("/completion", '{"prompt":[1,99999,3]}'),
    "no prompt": ("/completion", "{ }"),
    "no object": ("/completion", "[1]"),
    "cut short": ("/v1/chat/completions", '{"messages":['),
    "wrong messages": ("/v1/chat/completions", '{"messages":[{"role":"user"}]}'),
    "wrong items": (
        "/v1/responses",
        '{"input":[1,{"type":"reasoning"},{"content":7}],"tools":[2]}',
    ),
    "wrong blocks": ("/v1/messages", '{"system":[3],"messages":[{"role":"x","content":7}]}'),
    "infill": ("/infill", '{"input_prefix":"a","input_suffix":"b","n_predict":1}'),
    "embeddings": ("/v1/embeddings", '{"input":["a","b"]}'),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_request_gets_the_bare_answer_and_loses_no_chat(pair: Pair, name: str) -> None:
    proxy, bare = pair
    path, body = OTHERS[name]
    expected = bare.request("POST", path, body.encode())
    prompt = list(text(100, name).encode())
    prompt += proxy.complete(prompt)["tokens"]
    got = proxy.request("POST", path, body.encode())
    assert (got.status, gist(got.body)) == (expected.status, gist(expected.body))
    assert proxy.complete(prompt)["timings"]["cache_n"] == len(prompt) - 1


def test_schema_keeps_the_order_of_its_keys(pair: Pair) -> None:
    schema = {
        "properties": {"z": {"const": 2**63 + 1}, "a": {"const": 0.1}},
        "required": ["z", "a"],
    }
    got, expected = (
        server.complete("abc", 60, json_schema=schema, ignore_eos=False, n_probs=1)
        for server in pair
    )
    assert_same(got, expected)
    assert got["generation_settings"]["grammar"] == expected["generation_settings"]["grammar"]


def test_line_tells_where_the_prompt_diverged(pair: Pair) -> None:
    proxy = pair[0]
    prompt = tokens(300, 1)
    proxy.complete(prompt)
    proxy.complete([*prompt[:170], 30, *prompt[171:]])
    assert (last(proxy).reused, last(proxy).computed) == (170, 130)
    assert re.search(r"s saved; .* position 170$", last(proxy).why)


def test_session_is_labelled_with_its_first_question(store: Path) -> None:
    question = "What\n is " + "é" * 40
    with Server("llama-narrow", store=store, key="a secret") as server:
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": question},
        ]
        server.post("/v1/chat/completions", messages=messages, max_tokens=1)
        assert server.interrupt() == 0
    (session,) = kvkeep("ls", store)
    assert kvkeep("show", store, session["name"])["metadata"]["label"] == "What is " + "é" * 27
    assert b"a secret" not in (store / "data.mdb").read_bytes()


@pytest.mark.parametrize("model", ["llama-narrow", "jamba"])
def test_text_before_an_image_is_reused_and_nothing_after_it(model: str, store: Path) -> None:
    def ask(server: Server, seed: int, *more: dict[str, str]) -> Any:
        picture = base64.b64encode(b"P6 8 8 255\n" + text(192, seed).encode()).decode()
        image = {"type": "image_url", "image_url": {"url": f"data:image/x-ppm;base64,{picture}"}}
        parts = [{"type": "text", "text": text(200)}, image, {"type": "text", "text": text(50)}]
        messages = [{"role": "user", "content": parts}, *more]
        settings = {"temperature": 0, "max_tokens": 3, "logprobs": True, "top_logprobs": 1}
        answer = server.post("/v1/chat/completions", messages=messages, **settings)
        return [token["logprob"] for token in answer["choices"][0]["logprobs"]["content"]]

    flags = [*EXACT, "--mmproj", model_path("projector")]
    with Server(model, *flags, store=store) as proxy, Server(model, *flags) as bare:
        ask(proxy, 1)
        if model != "jamba":
            ask(proxy, 1, {"role": "assistant", "content": "a"}, {"role": "user", "content": "b"})
            assert last(proxy).reused >= turns(proxy)[0].prompt
        proxy.interrupt()
        proxy.start()
        assert ask(proxy, 2) == pytest.approx(ask(bare, 2), abs=5e-4)
        # Build 9222 saves no slot if it has a projector.
        assert last(proxy).restored in (range(200, 207) if slot_version() > 2 else [0])
