"""A cache is reused by just the servers that would compute it."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import pytest
from gguf import GGUFReader, GGUFWriter

from harness import ENVIRONMENT, Server, kvkeep, model_path, slot_version, tokens
from keeping import sessions, turn

PROMPT = tokens(60)
PROGRAM = Path(os.environ["LLAMA_BIN"], "llama-server")
QUANTISED = ["--cache-type-k", "q8_0", "--cache-type-v", "q8_0", "--flash-attn", "on"]

# A release that has more options: it takes those between two marks, and does nothing about them.
LATER_SERVER = f"""#!{sys.executable}
import os, sys
words = sys.argv[1:]
marks = [place for place, word in enumerate(words) if word == "--no-perf"]
del words[marks[0] : marks[-1]]
os.execv({str(PROGRAM)!r}, [{str(PROGRAM)!r}, *words])
"""


def reuses(
    store: Path,
    *flags: object,
    model: str | None = "llama",
    program: Path = PROGRAM,
    environment: Mapping[str, str] | None = None,
) -> bool:
    """Whether a new server finds the prompt stored. It is afterwards."""
    server = Server(model, *flags, store=store, environment=environment)
    server.command[server.command.index(str(PROGRAM))] = str(program)
    with server:
        restored = turn(server, PROMPT).restored
        assert server.stop() == 0
    assert restored in (0, len(PROMPT) - 1)
    return restored > 0


def write_control_vector(path: Path, value: float) -> Path:
    name = b"direction.1"
    head = struct.pack("<4sIQQQ", b"GGUF", 3, 1, 0, len(name)) + name
    head += struct.pack("<IQIQ", 1, 64, 0, 0)
    path.write_bytes(head + bytes(-len(head) % 32) + struct.pack("<64f", *[value] * 64))
    return path


@pytest.fixture
def later_server(tmp_path: Path) -> Path:
    path = tmp_path / "later-server"
    path.write_text(LATER_SERVER)
    path.chmod(0o755)
    return path


def test_faint_settings_keep_caches_apart_however_they_are_spelled(
    store: Path, tmp_path: Path
) -> None:
    """None of them moves the probe's numbers past its tolerance."""
    assert not reuses(store)
    assert not reuses(store, "--rope-freq-base", "10001")
    assert reuses(store, "--rope-freq-base", 5, "--rope_freq_base", "1.0001e4")
    assert reuses(store, environment={"LLAMA_ARG_ROPE_FREQ_BASE": "10001.0"})
    assert not reuses(store, "--rope-scale", 1.0001)
    assert not reuses(store, "--yarn-attn-factor", 1.0001)
    epsilon = "llama.attention.layer_norm_rms_epsilon=float:0.00002"
    assert not reuses(store, "--override-kv", epsilon)

    vector = write_control_vector(tmp_path / "a,b.gguf", 0.001)
    copy = shutil.copy(vector, tmp_path / "copy.gguf")
    assert not reuses(store, "--control-vector", f'"{vector}"')
    assert reuses(store, "--control-vector-scaled", f"{copy}:1.0")
    assert not reuses(store, "--control-vector-scaled", f"{copy}:2")
    assert not reuses(store, "--control-vector", copy, "--control-vector-layer-range", 1, 1)
    assert not reuses(store, "--control-vector", write_control_vector(Path(copy), 0.002))

    (tmp_path / "llama.cpp").mkdir()
    configured = {"XDG_CONFIG_HOME": str(tmp_path)}
    (tmp_path / "llama.cpp/config.ini").write_text("[*]\ntemp = 0.5\n[other]\nrope-scale = 2\n")
    assert reuses(store, environment=configured)
    (tmp_path / "llama.cpp/config.ini").write_text("[*]\nrope-freq-base = 10001 ; faint\n")
    assert not reuses(store, environment=configured)
    assert {entry["model"] for entry in kvkeep("ls", store)} == {"tiny llama"}


def test_every_other_option_of_the_build_is_known_to_change_nothing(
    store: Path, later_server: Path
) -> None:
    page = subprocess.run(
        [PROGRAM, "--help"], capture_output=True, text=True, env=ENVIRONMENT, check=True
    ).stdout
    counting = r"--(rope|yarn|override-kv|control-vector|shard)"
    # The proxy acts on these itself.
    own = r"--(api-|ssl-|host|port|help|version|usage|no-perf|tools|mcp|agent|ui-mcp|connect\b"
    own += r"|cache-prompt|slot-save)"
    words, variables = [], {}
    for entry in re.split(r"\n(?=-)", page):
        found = re.match(
            r"((?:-[^-\s,][^\s,]*,\s+|--[^-\s,][^\s,]*,\s+)*--?[^-\s]\S*)( \S)?", entry
        )
        if not found or re.search(f"{counting}|{own}", found[1]):
            continue
        for name in re.split(r",\s+", found[1]):
            words += [name, "-hunter2"] if found[2] else [name]
        for name in re.findall(r"env: (LLAMA_\w+)", entry):
            variables[name] = "{}" if name.endswith("KWARGS") else "1"
    assert len(words) > 500
    assert len(variables) > 80
    # The server would act on the variables.
    later_server.write_text(
        LATER_SERVER.replace(
            "os.execv", f"[os.unsetenv(name) for name in {[*variables]}]\nos.execv"
        )
    )
    assert not reuses(store, "--no-perf", program=later_server)
    assert reuses(
        store, "--no-perf", *words, "--no-perf", program=later_server, environment=variables
    )
    assert b"hunter2" not in (store / "data.mdb").read_bytes()


def test_unknown_option_keeps_caches_apart_and_is_not_stored(
    store: Path, later_server: Path, tmp_path: Path
) -> None:
    def reuses_with(*words: object, **environment: str) -> bool:
        marked = ["--no-perf", *words, "--no-perf"]
        return reuses(store, *marked, program=later_server, environment=environment)

    (tmp_path / "steering").write_text("left")
    assert not reuses_with()
    assert not reuses_with("--steer", tmp_path / "steering", "--password", "hunter2")
    assert reuses_with("--steer", tmp_path / "steering", "--password", "hunter2")
    (tmp_path / "steering").write_text("right")
    assert not reuses_with("--steer", tmp_path / "steering", "--password", "hunter2")
    assert not reuses_with(LLAMA_ARG_PASSWORD="hunter2")
    assert not reuses_with(LLAMA_NEW_SWITCH="1")
    assert reuses_with(LLAMA_HOME="/opt/llama", LLAMA_LOG_VERBOSITY="1")
    later_server.write_text(LATER_SERVER.replace("*words", "'--rope-scale', '1.0001', *words"))
    assert not reuses_with()
    assert b"hunter2" not in (store / "data.mdb").read_bytes()


def test_probe_shows_a_change_that_nothing_tells_of(store: Path, later_server: Path) -> None:
    later_server.write_text(LATER_SERVER.replace("*words", "*os.environ['MORE'].split(), *words"))
    for more, expected in [("", False), ("--rope-scale 4", False), ("--rope-scale 4", True)]:
        hidden = {"MORE": more}
        assert reuses(store, "--no-perf", program=later_server, environment=hidden) == expected


def test_weights_count_by_their_bytes(store: Path, tmp_path: Path) -> None:
    path = shutil.copy(model_path("llama"), tmp_path / "renamed.gguf")
    assert not reuses(store)
    assert reuses(store, "--model", path, "--alias", "other", "--threads", 2, "--temp", 0.3)
    shutil.copy(model_path("llama-one-weight"), path)
    assert not reuses(store, "--model", path)


def test_every_part_of_a_split_model_counts(store: Path, tmp_path: Path) -> None:
    """Only the first is named to the server, and only the last changes."""

    def write_parts(change: float) -> Path:
        whole = GGUFReader(model_path("llama"))
        writer = GGUFWriter(tmp_path / "part.gguf", "llama", split_max_tensors=12)
        for key, field in whole.fields.items():
            if not key.startswith("GGUF.") and key != "general.architecture":
                writer.add_key_value(key, field.contents(), *field.types)
        for tensor in whole.tensors:
            writer.add_tensor(tensor.name, tensor.data + change * (tensor is whole.tensors[-1]))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return tmp_path / "part-00001-of-00002.gguf"

    assert not reuses(store, "--model", write_parts(0))
    assert reuses(store, "--model", write_parts(0))
    assert not reuses(store, "--model", write_parts(0.001))


def test_model_that_is_replaced_while_it_runs_is_no_longer_cached(
    store: Path, tmp_path: Path
) -> None:
    path = tmp_path / "model.gguf"
    shutil.copy(model_path("llama"), path)
    with Server("llama", "--model", path, store=store) as server:
        path.rename(tmp_path / "moved.gguf")
        turn(server, tokens(30, 1))
        server.lines("stored slot", 1)
        shutil.copy(model_path("llama"), path)
        turn(server, tokens(30, 2))
        server.lines("stored slot", 2)
        Path(shutil.copy(model_path("llama-one-weight"), tmp_path / "new")).replace(path)
        assert len(server.complete(tokens(30, 3))["tokens"]) == 4
        server.lines("has changed since the server loaded it", 1)
        server.stop()
    assert len(kvkeep("ls", store)) == 2


def test_downloaded_model_is_known_by_its_file(store: Path, tmp_path: Path) -> None:
    repository, commit = tmp_path / "models--some--model", "0" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    shutil.copy(model_path("llama"), repository / "snapshots" / commit / "tiny-Q4_K_M.gguf")
    assert not reuses(store)
    offline = {"LLAMA_CACHE": str(tmp_path)}
    assert reuses(store, "--hf-repo", "some/model", model=None, environment=offline)


def test_types_and_rotation_keep_caches_apart(store: Path) -> None:
    unrotated = {"LLAMA_ATTN_ROT_DISABLE": "1"}
    assert not reuses(store, environment=unrotated)
    assert reuses(store)
    assert not reuses(store, *QUANTISED)
    assert not reuses(store, *QUANTISED, environment=unrotated)
    assert reuses(store, *QUANTISED, "--parallel", 2)


def test_context_counts_only_where_rope_depends_on_it(store: Path) -> None:
    one = ["--parallel", 1, "--ctx-size"]
    assert not reuses(store, *one, 256, model="long-rope")
    assert not reuses(store, *one, 512, model="long-rope")
    assert reuses(store, *one, 1024, model="long-rope")
    fields = [session["model_fields"] for session in sessions(store)]
    assert sorted(entry["rope_factors"] for entry in fields) == ["long", "short"]


def test_adapters_count_by_content_and_scale(store: Path, tmp_path: Path) -> None:
    copy = shutil.copy(model_path("lora"), tmp_path / "copy.gguf")
    assert not reuses(store)
    assert not reuses(store, "--lora-scaled", f"{model_path('lora')}:0.5")
    both = f"{model_path('lora-other')}:0.5,{copy}:0"
    assert not reuses(store, "--lora-scaled", both)
    half = [{"id": 1, "scale": 0.5}]
    with Server("llama", "--lora-scaled", both, "--parallel", 1, store=store) as server:
        assert turn(server, PROMPT, lora=half).restored == len(PROMPT) - 1
        assert turn(server, PROMPT, lora=[{"id": 1, "scale": 0.25}]).reused == 0
        assert server.request("POST", "/lora-adapters", []).status == 200
        assert turn(server, PROMPT).restored == len(PROMPT) - 1
        assert server.request("POST", "/lora-adapters", half).status == 200
        restored = turn(server, PROMPT)
        assert restored.restored == len(PROMPT) - 1
    with Server("llama", "--lora-scaled", f"{copy}:0.5") as bare:
        assert restored.chances == pytest.approx(turn(bare, PROMPT).chances, abs=0.02)


def test_build_is_a_field_and_no_path_is(store: Path) -> None:
    assert not reuses(store)
    (session,) = sessions(store)
    assert f"slot version {slot_version()}" in session["model_fields"]["build"]
    assert ("program" in session["model_fields"]) == (slot_version() > 2)
    assert ".gguf" not in json.dumps(session)
