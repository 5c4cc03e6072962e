"""An image is a span, with the digest of its pixels."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from comparing import compare, padded
from kvkeep.transformers import prefill
from tiny import COMMON, SLIDING, join, take_turn, tokens

IMAGE, START, END = 110, 112, 113
TEXT = COMMON | {"vocab_size": 120}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "image_size": 8}
TOWER |= {"num_attention_heads": 2, "patch_size": 4, "initializer_range": 0.2}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}
CONFIGS = {
    "llava": {"text_config": TEXT | {"model_type": "llama"}, "vision_config": TOWER},
    "gemma3": {"text_config": TEXT | SLIDING, "vision_config": TOWER, "mm_tokens_per_image": 4},
    "qwen2_vl": {
        "text_config": TEXT | {"rope_parameters": MROPE},
        "vision_config": {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2}
        | {"patch_size": 2, "temporal_patch_size": 1, "initializer_range": 0.2},
        "vision_start_token_id": START,
        "vision_end_token_id": END,
        "video_token_id": 111,
    },
}
SYSTEM = tokens(3)
PICTURE = torch.tensor([[START, *[IMAGE] * 4, END]])


def make_seeing_model(kind):
    torch.manual_seed(0)
    token = {"image_token_id" if kind == "qwen2_vl" else "image_token_index": IMAGE}
    settings = {k: v.copy() if isinstance(v, dict) else v for k, v in CONFIGS[kind].items()}
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(kind, **settings | token))
    # Gemma 3's projection starts as zeros, which would hide the image.
    for name, x in model.named_parameters():
        if "projector" in name:
            x.data.normal_(0, 0.2)
    return model.eval()


def showing(kind, rows, seeds):
    """What a processor gives for these rows, with an image for each seed."""
    inputs = padded(*rows)
    marks = (inputs["input_ids"] == IMAGE).long()
    shape = (16, 12) if kind == "qwen2_vl" else (1, 3, 8, 8)
    pixels = [torch.randn(shape, generator=torch.Generator().manual_seed(x)) for x in seeds]
    inputs["pixel_values"] = torch.cat(pixels)
    if kind == "qwen2_vl":
        inputs["image_grid_thw"] = torch.tensor([[1, 4, 4]] * len(seeds))
        inputs["mm_token_type_ids"] = marks
    if kind == "gemma3":
        inputs["token_type_ids"] = marks
    return inputs


def question(seed):
    return join(SYSTEM, PICTURE, tokens(2 + seed, seed))


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_second_question_reuses_the_picture_and_no_other(store, kind):
    model = make_seeing_model(kind)
    first = compare(store, model, showing(kind, [question(1)], [0]), "chat")
    # A sliding model has a checkpoint at the picture's end, but none before it.
    text, picture = (0, 8) if kind == "gemma3" else (4, 9)
    assert compare(store, model, showing(kind, [question(2)], [0])).reused == [picture]
    assert compare(store, model, showing(kind, [question(1)], [1])).reused == [text]
    turn = join(first.sequences, PICTURE, tokens(2))
    assert compare(store, model, showing(kind, [turn], [0, 2]), "chat").reused == [15]
    assert compare(store, model, showing(kind, [turn], [0, 3])).reused == [
        11 if kind == "gemma3" else 17
    ]
    assert take_turn(store, model, question(1)).reused == text


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_batch_with_beams_does_not_look_at_a_stored_picture_again(store, kind):
    model, looks = make_seeing_model(kind), []
    assert prefill(store, model, showing(kind, [join(SYSTEM, PICTURE)], [0])) == 9
    rows = [question(1), tokens(5, seed=7), question(2), question(3)]
    inputs = showing(kind, rows, [0, 1, 0])
    assert compare(store, model, inputs, num_beams=2).reused[::3] == [9, 9]
    tower = model.get_encoder(modality="image")
    tower.register_forward_pre_hook(lambda *_: looks.append(1))
    assert compare(store, model, inputs).reused == [11, 4, 12, 13]
    # That was for the answer to compare with.
    assert len(looks) == 1


def test_pictures_that_cannot_be_told_apart_are_one_span(store):
    model, both = make_seeing_model("llava"), join(SYSTEM, torch.full((1, 8), IMAGE), tokens(2))
    for seeds, reused in [([0, 1], 0), ([0, 1], 12), ([0, 2], 3)]:
        assert compare(store, model, showing("llava", [both], seeds)).reused == [reused]
    compare(store, model, showing("llava", [both, both], [0, 1, 0, 1]), warns="which image")
    compare(store, model, showing("llava", [both[:, :-2]], [0, 1]), warns="ends with an image")


def test_a_model_whose_text_sees_a_later_picture_is_not_cached(store):
    model = make_seeing_model("llava")
    forward = model.model.forward

    def looking_ahead(**inputs):
        if inputs.get("pixel_values") is not None or inputs.get("mm_encoder_outputs"):
            inputs["is_causal"] = False
        return forward(**inputs)

    model.model.forward = looking_ahead
    compare(store, model, showing("llava", [question(1)], [0]), warns="apart from the text")
    assert list(store) == []
