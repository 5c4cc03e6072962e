"""Other releases of transformers, and of kvkeep."""

import os
import subprocess
import sys

import pytest
import torch
import transformers
from transformers import cache_utils

import kvkeep
from kvkeep.transformers import resume, versions
from tiny import SETTINGS, make_fixed_model, make_model, take_turn, tokens, with_lora

PROMPT = torch.arange(10, 24).unsqueeze(0)
NAMES_VERSIONS = rf"{transformers.__version__} is installed.* 5\.17 to 5\.27\.1"


def models():
    yield from ((kind, make_fixed_model(kind)) for kind in SETTINGS)
    yield "lora", with_lora(make_fixed_model("llama"))


def test_this_is_the_end_that_was_asked_for():
    assert transformers.__version__.startswith(getattr(versions, os.environ["KVKEEP_TRANSFORMERS"]))


def test_sessions_from_the_other_end(store):
    environment = os.environ | {"PYTHONPATH": os.environ["KVKEEP_OTHER_PYTHONPATH"]}
    subprocess.run([sys.executable, __file__, store.path], check=True, env=environment)
    with store.snapshot() as snapshot:
        assert snapshot["llama"].model.notes["transformers"] != transformers.__version__
    missed = [name for name, x in models() if take_turn(store, x, PROMPT, name).reused != 13]
    # This model's cache has other shapes at the two ends.
    assert missed == ["deepseek_v32"]
    assert take_turn(store, make_fixed_model("deepseek_v32"), PROMPT, missed[0]).reused == 13
    for other in (
        make_fixed_model("gpt2", seed=1),
        make_fixed_model("gpt2", layer_norm_epsilon=0.1),
    ):
        with pytest.raises(kvkeep.WrongModelError):
            take_turn(store, other, PROMPT, "gpt2")


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_next"])
def test_a_session_of_the_first_fingerprint_is_recomputed(old_store, kind):
    with kvkeep.open(old_store, durability="none") as store:
        assert store.verify() == []
        assert store[kind].ids() == list(range(10, 22))
        with pytest.raises(kvkeep.WrongModelError):
            take_turn(store, make_fixed_model(kind, seed=1), PROMPT, kind)
        model = make_fixed_model(kind)
        cache = take_turn(store, model, PROMPT, kind)
        assert (cache.reused, cache.reason) == (0, "other_model")
        assert take_turn(store, model, PROMPT, kind).reused == 13
        with store.snapshot() as snapshot:
            assert snapshot[kind].pinned
            assert snapshot[kind].metadata() == {"title": "Tea"}


def test_a_new_flag_or_counter_in_a_layer_is_restored(store, monkeypatch):
    update = cache_utils.DynamicLayer.update

    def counting(layer, keys, *args, **kwargs):
        layer.seen, layer.begun = getattr(layer, "seen", 100) + keys.shape[2], True
        return update(layer, keys, *args, **kwargs)

    monkeypatch.setattr(cache_utils.DynamicLayer, "update", counting)
    model = make_model("llama")
    take_turn(store, model, PROMPT)
    layer = resume(store, model, PROMPT).layers[0]
    assert (layer.seen, layer.begun) == (113, True)


def test_a_new_tensor_in_a_layer_is_refused(store, monkeypatch):
    update = cache_utils.DynamicLayer.update

    def summing(layer, keys, *args, **kwargs):
        layer.total = keys.sum(2)
        return update(layer, keys, *args, **kwargs)

    monkeypatch.setattr(cache_utils.DynamicLayer, "update", summing)
    with pytest.raises(kvkeep.UnsupportedError, match=f"also keeps total.*{NAMES_VERSIONS}"):
        resume(store, make_model("llama"), tokens(4))


def test_a_renamed_method_names_the_versions(store, monkeypatch):
    model = make_model("llama")
    monkeypatch.delattr(transformers.PreTrainedConfig, "get_text_config")
    with pytest.raises(kvkeep.UnsupportedError, match=f"get_text_config.*{NAMES_VERSIONS}"):
        resume(store, model, PROMPT)


@pytest.mark.parametrize("version", ["4.57.0", "9.0.0"])
def test_an_import_that_fails_names_the_versions(tmp_path, version):
    (tmp_path / "transformers.py").write_text(f"__version__ = '{version}'")
    (tmp_path / "torch.py").touch()
    command = [sys.executable, "-c", "import kvkeep.transformers"]
    message = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert f"{version} is installed, and kvkeep is tested with 5.17 to 5.27.1" in message


if __name__ == "__main__":
    torch.set_num_threads(1)
    with kvkeep.open(sys.argv[1], durability="none") as opened:
        for session, each in models():
            take_turn(opened, each, PROMPT, session)
