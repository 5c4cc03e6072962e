"""kvkeep's dtypes, and what other libraries call them."""

from typing import Literal

Code = Literal["d", "f", "b", "h", "i", "q", "B", "H", "I", "Q"]

# The struct module's codes, for the dtypes that a memoryview can be cast to.
CODES: dict[str, Code] = {
    "f64": "d",
    "f32": "f",
    "i8": "b",
    "i16": "h",
    "i32": "i",
    "i64": "q",
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
}

# NumPy with ml_dtypes and PyTorch agree on these.
LONG_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8_e4m3": "float8_e4m3fn",
    "f8_e5m2": "float8_e5m2",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}
_BITS = {"bf16": "u16", "f16": "u16"}


def is_blocked(dtype: str) -> bool:
    """Whether it is quantised or opaque. Arrays hold those as bytes."""
    return dtype.startswith(("q", "ggml_"))


def carrier(dtype: str) -> str:
    """The dtype of an array that holds this one."""
    return "u8" if is_blocked(dtype) else dtype


def code_of(dtype: str) -> Code:
    """The code of a memoryview that holds this dtype, or else its bits."""
    return CODES.get(dtype) or CODES[_BITS.get(dtype, "u8")]
