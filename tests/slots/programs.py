"""Runs kvkeep and llama.cpp's own programs as a user would."""

import http.client
import json
import os
import random
import re
import struct
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

PATIENCE = 120  # seconds; only so that a hang fails instead of waiting for ever
FIVE = ["llama", "gemma3", "deepseek2", "mamba", "jamba"]
SMALL = ["--threads", "1", "--ctx-size", "2048", "--no-warmup", "--offline", "--fit", "off"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
ENVIRONMENT |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def slot_version(programs):
    header = Path(programs, "../include/llama.h").read_text()
    return int(re.search(r"#define LLAMA_STATE_SEQ_VERSION +(\d+)", header)[1])


VERSION = slot_version(os.environ["LLAMA_BIN"])


def model_path(name):
    if name == "real":
        return Path(os.environ["KVKEEP_REAL_MODEL"])
    return Path(os.environ["KVKEEP_MODELS"], f"{name}.gguf")


def tokens(count, seed=0):
    """Ids that every model has."""
    return random.Random(seed).choices(range(40, 120), k=count)


def run(program, *words):
    return subprocess.run(
        [program, *map(str, words)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        env=ENVIRONMENT,
        timeout=PATIENCE,
        check=False,
    )


def result(program, *words):
    done = run(program, *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def kvkeep(*words):
    return result(os.environ["KVKEEP"], *words)


def refused(*words, code=1):
    done = run(os.environ["KVKEEP"], *words)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    return done.stderr


def chat(model, store, *words):
    settings = ["--threads", 1, "--temperature", 0, "--max-tokens", 8]
    return result(os.environ["KVKEEP_CHAT"], model_path(model), "--store", store, *settings, *words)


def export_slot(store, session, path, *flags):
    kvkeep("export", store, session, path, "--format", "llama-slot", *flags)
    return path.read_bytes()


def tokens_in(slot):
    """Those of a plain list. An export may end it with -1, which no prompt has."""
    (count,) = struct.unpack_from("I", slot, 8)
    return [token for token in struct.unpack_from(f"{count}i", slot, 12) if token >= 0]


def reuses_window(store):
    """Build 9222 gets a sliding window of the session "chat" only if it has all 16 rows."""
    windows = [layer["window"] for layer in kvkeep("show", store, "chat")["layers"]]
    return VERSION > 2 or all(window >= 16 for window in windows if window)


def is_same_slot(exported, saved):
    """An export leaves out what a server appends."""
    return saved.startswith(exported) and saved[len(exported) :][:4] in (b"", b"SCKP", b"SDFT")


def write_prompt_cache(model, path, prompt):
    program = Path(os.environ["LLAMA_BIN"], "llama-completion")
    words = ["--prompt-cache", path, "--prompt", prompt, "--predict", 1, "--no-conversation"]
    done = run(program, "--model", model_path(model), *SMALL, *words)
    assert done.returncode == 0, done.stderr


class Server:
    def __init__(self, port, directory):
        self.port = port
        self.directory = directory

    def post(self, path, **body):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as link:
            link.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = link.getresponse()
            answer = json.load(response)
        assert response.status == 200, answer
        return answer

    def complete(self, prompt, predict=4, slot=0):
        """The greedy answer's tokens, and how many of the prompt's were cached."""
        settings = {"temperature": 0, "ignore_eos": True, "return_tokens": True}
        answer = self.post(
            "/completion", prompt=prompt, n_predict=predict, id_slot=slot, **settings
        )
        return answer["tokens"], answer["timings"]["cache_n"]

    def chances(self, prompt):
        """The likeliest next tokens' log probabilities, and how much of the prompt was cached."""
        answer = self.post("/completion", prompt=prompt, n_predict=1, id_slot=0, n_probs=3)
        likeliest = answer["completion_probabilities"][0]["top_logprobs"]
        return [token["logprob"] for token in likeliest], answer["timings"]["cache_n"]

    def save(self, name, slot=0):
        self.post(f"/slots/{slot}?action=save", filename=name)
        return self.directory / name

    def restore(self, path, slot=0):
        return self.post(f"/slots/{slot}?action=restore", filename=path.name)["n_restored"]


def saved_turns(server, lengths, slot=0):
    """The slot's file after each turn, and the conversation so far."""
    said = []
    for seed, length in enumerate(lengths):
        said = said + tokens(length, seed)
        said += server.complete(said, slot=slot)[0]
        yield server.save("saved.bin", slot), said


def wait_for_port(process, log):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        found = re.search(rb"listening on http://127\.0\.0\.1:(\d+)\s", log.read_bytes())
        if found:
            return int(found[1])
        time.sleep(0.02)
    raise AssertionError(log.read_text(errors="replace"))


@contextmanager
def serve(model, directory, *flags, programs=os.environ["LLAMA_BIN"], **environment):
    """A llama-server on a loopback port of its own choice, with its slot files in `directory`."""
    program = Path(programs, "llama-server")
    words = ["--host", "127.0.0.1", "--port", 0, "--slot-save-path", directory, "--cache-ram", 0]
    words += ["--model", model_path(model), "--threads-http", 2, *SMALL, *flags]
    log = directory / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [program, *map(str, words)], stdout=output, stderr=output, env=ENVIRONMENT | environment
        ) as process,
    ):
        try:
            yield Server(wait_for_port(process, log), directory)
        finally:
            process.kill()
