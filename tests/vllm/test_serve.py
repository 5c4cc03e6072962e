"""`vllm serve` with a real model, started as the manual says."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import kvkeep
from engines import kill_group
from tiny_models import SMOLLM2

MANUAL = Path(__file__).parents[2] / "docs" / "vllm.md"
SMALL = "--dtype float32 --max-model-len 2048 --kv-cache-memory-bytes 300M --enforce-eager"
SYSTEM = "You answer in one sentence. " * 25
QUESTIONS = ["What is the capital of France?", "What is the capital of Peru?", "Name a fruit."]


def fetch(port, path, body=None):
    data = body and json.dumps(body).encode()
    request = Request(f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"})
    with urlopen(request, timeout=120) as response:
        return response.read().decode()


@contextmanager
def serving(folder):
    """Gives the port, and ends with a kill."""
    example = re.search(r"^vllm serve .*?\n```", MANUAL.read_text(), re.M | re.S)[0]
    _, *words = shlex.split(example.removesuffix("```").replace("\\\n", ""))
    assert SMOLLM2 in words
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    more = f"{SMALL} --enable-prompt-tokens-details --host 127.0.0.1 --port {port}".split()
    server = subprocess.Popen(
        [Path(sys.executable).with_name("vllm"), *words, *more],
        cwd=folder,
        env=os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"},
        start_new_session=True,
    )
    try:
        while True:
            assert server.poll() is None
            with suppress(OSError):
                fetch(port, "/health")
                break
            time.sleep(0.2)
        yield port
    finally:
        kill_group(server.pid)
        server.wait()


def chat(port, question):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 12}
    answer = json.loads(fetch(port, "/v1/chat/completions", body))
    usage = answer["usage"]
    computed = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    return answer["choices"][0]["message"]["content"], computed


def metric(port, name, label=""):
    (amount,) = re.findall(
        rf"^vllm:{name}_total{{.*{label}.*}} (.*)", fetch(port, "/metrics"), re.M
    )
    return float(amount)


def test_a_second_server_reuses_all_but_the_last_token(tmp_path):
    with serving(tmp_path) as port:
        first = [chat(port, x)[0] for x in QUESTIONS]
        with kvkeep.open(tmp_path / "cache", "inspect") as store:
            while len(store) < len(QUESTIONS):
                time.sleep(0.05)
        assert metric(port, "kvkeep_lookups", "new_tokens") == 3
        assert metric(port, "kvkeep_saved_bytes") > 0
    assert "Paris" in first[0]
    with serving(tmp_path) as port:
        assert [chat(port, x) for x in QUESTIONS] == [(text, 1) for text in first]
        assert metric(port, "kvkeep_lookups", "hit") == metric(port, "kvkeep_loads", "loaded") == 3
        tokens = metric(port, "kvkeep_loaded_tokens")
        assert metric(port, "kvkeep_loaded_bytes") == tokens * 30 * 2 * 3 * 64 * 4
        assert metric(port, "external_prefix_cache_hits") == tokens
