import os
import runpy
from pathlib import Path

import pytest
from gguf import TokenType

pytest.register_assert_rewrite("chatting")

from chatting import ARCHITECTURES, Chat, tiny  # noqa: E402


def pytest_configure():
    for name in ("KVKEEP", "KVKEEP_CHAT", "KVKEEP_MODELS", "KVKEEP_REAL_MODEL"):
        if not os.environ.get(name):
            raise pytest.UsageError(f"set {name}, as cmake/EndToEndTests.cmake does")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def chat(store):
    return Chat(store, tiny("llama"))


@pytest.fixture(params=ARCHITECTURES)
def model(request):
    return tiny(request.param)


@pytest.fixture
def reciter(tmp_path):
    """Makes a model that follows a newline with the given bytes, all different. The bytes F8 and
    F9 stand for <think> and </think>. Unless the last byte is a repeat, it then ends its answer."""
    makers = runpy.run_path(str(Path(__file__).parents[1] / "llama" / "make_models.py"))

    def make(script):
        reciting = makers["llama"]()
        fields = reciting.writer.kv_data[0]
        for byte, text in [(0xF8, "<think>"), (0xF9, "</think>")]:
            fields["tokenizer.ggml.tokens"].value[3 + byte] = text
            fields["tokenizer.ggml.token_type"].value[3 + byte] = TokenType.USER_DEFINED
        for name, tensor in reciting.tensors.items():
            if name.endswith(("output.weight", "ffn_down.weight", "token_embd.weight")):
                tensor[:] = 0
        ids = [3 + byte for byte in b"\n" + script]
        for step, (token, following) in enumerate(zip(ids, [*ids[1:], 2], strict=True)):
            if token not in ids[:step]:
                reciting.tensors["token_embd.weight"][token, step] = 1
                reciting.tensors["output.weight"][following, step] = 1
        path = tmp_path / f"{script.hex()}.gguf"
        reciting.write(path)
        return path

    return make
