"""The text of tokens, against what real tokenizers decode."""

import pytest
import torch
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)
from transformers import AutoTokenizer, BertTokenizerLegacy

TEXT = "Naïve café: 日本語のテキスト 😀🧑‍🚀\n\tplaying  twice"
WORDS = "the playing players replay plays"


def texts(store, tokenizer, ids):
    store.session("s").extend([torch.zeros(1, len(ids), 1)] * 2, ids=ids, replace=True)
    return store["s"].texts(tokenizer)


def trained(model, trainer, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.train_from_iterator([WORDS, "\0"], trainer)
    return tokenizer


def test_every_token_of_smollm2_reads_as_the_tokenizer_decodes_it(store, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    decoded = tokenizer.backend_tokenizer.decode_batch([[x] for x in range(len(tokenizer))], False)
    whole = {i: x for i, x in enumerate(decoded) if "\ufffd" not in x and "\0" not in x}
    assert len(whole) > 48_000
    assert texts(store, tokenizer, list(whole)) == list(whole.values())

    chat = tokenizer.apply_chat_template([{"role": "user", "content": TEXT}], tokenize=False)
    tokenizer.save_pretrained(tmp_path / "model")
    found = texts(store, tmp_path / "model", tokenizer.encode(chat))
    assert ("".join(found), found[0]) == (chat, "<|im_start|>")
    assert "" in found


def test_sentencepiece_marks_and_byte_tokens(store):
    every_byte = [f"<0x{x:02X}>" for x in range(256)]
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer = trained(
        models.BPE(byte_fallback=True),
        trainers.BpeTrainer(vocab_size=280, special_tokens=["<s▁>", *every_byte]),
        normalizer=normalizers.Replace(" ", "▁"),
        decoder=decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)]),
    )
    tokenizer.add_tokens([AddedToken("▁▁")])
    text = f"<s▁>{WORDS} {TEXT}"
    assert "".join(texts(store, tokenizer, tokenizer.encode(text).ids)) == text
    assert texts(store, tokenizer, [tokenizer.token_to_id("\0")]) == ["<0x00>"]


@pytest.mark.parametrize(
    ("model", "trainer", "pre_tokenizer", "decoder"),
    [
        (
            models.Unigram(),
            trainers.UnigramTrainer(),
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        ),
        (models.Unigram(), trainers.UnigramTrainer(), pre_tokenizers.Metaspace(), None),
        (models.WordPiece(), trainers.WordPieceTrainer(vocab_size=28), None, decoders.WordPiece()),
        (models.WordLevel(), trainers.WordLevelTrainer(), None, None),
        (
            models.BPE(),
            trainers.BpeTrainer(vocab_size=22, end_of_word_suffix="</w>"),
            None,
            decoders.BPEDecoder(),
        ),
    ],
)
def test_other_models_keep_words_apart(store, model, trainer, pre_tokenizer, decoder):
    parts = {"pre_tokenizer": pre_tokenizer or pre_tokenizers.Whitespace(), "decoder": decoder}
    tokenizer = trained(model, trainer, **parts)
    assert "".join(texts(store, tokenizer, tokenizer.encode(WORDS).ids)).strip() == WORDS


def test_tokenizer_that_is_written_in_python(store, tmp_path):
    (path := tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nplay\n##ing\n")
    tokenizer = BertTokenizerLegacy(str(path))
    found = texts(store, tokenizer, tokenizer.encode("playing play"))
    assert found == ["[CLS]", " play", "ing", " play", "[SEP]"]
