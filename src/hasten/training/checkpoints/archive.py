"""A checkpoint's file: NumPy's `.npz`, with JSON for the structure. Reading it runs no code."""

import collections
import json
import os
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from hasten.base.checkpoint_folder import VERSION, CheckpointFolder
from hasten.base.errors import HastenError
from hasten.base.files import replacing

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


class Damaged(Exception):
    pass


def encode(value: Any, arrays: list[Any]) -> Any:
    """As JSON, with its arrays added to `arrays`. Raises `TypeError` unless it is plain data."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if (name := type(value).__name__) in _SEQUENCES:
        return [name, [encode(each, arrays) for each in value]]
    if type(value) is collections.deque:
        return ["deque", encode(list(value), arrays), value.maxlen]
    if isinstance(value, dict):
        return ["dict", encode(list(value.items()), arrays)]
    if isinstance(value, np.ndarray | np.generic | jnp.ndarray) and value.dtype != object:
        array = np.asarray(value)
        # NumPy's files have no bfloat16.
        arrays.append(array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array)
        kind = "number" if isinstance(value, np.generic) else "array"
        return [kind, len(arrays) - 1, array.dtype.name if array.dtype.kind == "V" else None]
    raise TypeError(name)


def _decode(stored: Any, arrays: Any) -> Any:
    match stored:
        case ["dict", items]:
            return dict(_decode(items, arrays))
        case ["deque", items, length]:
            return collections.deque(_decode(items, arrays), length)
        case [kind, int(number), dtype]:
            array = arrays[f"arr_{number}"]
            array = array.view(jnp.dtype(dtype)) if dtype else array
            return array[()] if kind == "number" else array
        case [name, items]:
            return _SEQUENCES[name](_decode(each, arrays) for each in items)
    return stored


def write(path: Path, content: dict[str, Any]) -> None:
    arrays: list[Any] = []
    outline = json.dumps({"version": VERSION, "content": encode(content, arrays)})
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, *arrays, outline=np.frombuffer(outline.encode(), np.uint8))
        file.flush()
        os.fsync(file.fileno())  # The older checkpoints go next, and the power may too.


def read(path: Path) -> dict[str, Any]:
    """A zip file holds a checksum for each array."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            outline = json.loads(arrays["outline"].tobytes())
            CheckpointFolder(path.parent).check_version(outline["version"])
            return dict(_decode(outline["content"], arrays))
    except (HastenError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Damage to a zip file's index raises a dozen kinds.
        raise Damaged from error
