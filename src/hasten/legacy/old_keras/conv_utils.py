"""The helpers that old layers of the script's own import."""

from keras.src.backend.config import standardize_data_format as normalize_data_format
from keras.src.utils.argument_validation import standardize_padding as normalize_padding
from keras.src.utils.argument_validation import standardize_tuple as normalize_tuple

__all__ = ["conv_output_length", "normalize_data_format", "normalize_padding", "normalize_tuple"]


def conv_output_length(
    input_length: int | None, filter_size: int, padding: str, stride: int, dilation: int = 1
) -> int | None:
    if input_length is None:
        return None
    growth = {"valid": -1, "full": 1}.get(padding, 0) * (filter_size - 1) * dilation
    return (input_length + growth + stride - 1) // stride
