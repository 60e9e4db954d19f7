"""Serves data sets from a folder of `NAME.npz` files, in place of a download."""

import contextlib
import functools
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hasten.base.errors import HastenError
from hasten.base.patching import wrapped
from hasten.legacy import places
from hasten.legacy.packages import Lazy
from hasten.legacy.record import note

Splits = dict[str, tuple[Any, Any]]

_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_AS_STORED = ("mnist", "fashion_mnist", "cifar10", "cifar100")
# Keras's own loaders split or cut these as their arguments ask, from the file that it downloads.
_WORKED_ON = ("imdb", "reuters", "boston_housing", "california_housing")
_PACKAGES = ("keras", "keras._tf_keras.keras", "keras.src")
_numpy: Any = Lazy("numpy")

folder: Path | None = None


def serve() -> None:
    for name in (*_AS_STORED, *_WORKED_ON):
        public, for_tensorflow, source = (
            Lazy(f"{package}.datasets.{name}").module for package in _PACKAGES
        )
        public.load_data = wrapped(public.load_data, functools.partial(_load_data, name))
        for_tensorflow.load_data, source.get_file = public.load_data, _local_file


def _load_data(name: str, original: Any, *arguments: Any, **options: Any) -> Any:
    if name == "imdb" or (name in _WORKED_ON and not _is_split(name)):
        return original(*arguments, **options)
    if "coarse" in (*arguments, options.get("label_mode")):
        name += "_coarse"
    return tuple(read(name).values())


def _local_file(fname: str, *_: Any, **__: Any) -> str:
    assert folder is not None
    path = folder / Path(fname).name
    if not path.is_file():
        there = ", ".join(sorted(each.name for each in folder.glob("*.npz"))) or "no .npz file"
        raise HastenError(
            f"{places.here() or 'The script'} needs {path.name}, and {folder} holds {there}. "
            "Put it there, or leave out --data-dir to download it."
        )
    note(f"the data come from {path}")
    return str(path)


@contextlib.contextmanager
def _opened(name: str) -> Iterator[Any]:
    path = _local_file(f"{name}.npz")
    if not zipfile.is_zipfile(path):
        raise _damaged(path, "it is not an .npz file")
    try:
        with _numpy.load(path) as file:
            yield file
    except (KeyError, ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise _damaged(path, str(error.args[-1])) from None


def _is_split(name: str) -> bool:
    with _opened(name) as file:
        return "x_train" in file


def read(name: str) -> Splits:
    with _opened(name) as file:
        x_train, y_train, x_test, y_test = (file[each] for each in _ARRAYS)
        if (len(x_train), len(x_test)) != (len(y_train), len(y_test)):
            raise ValueError("it has another number of labels than of samples")
    return {"train": (x_train, y_train), "test": (x_test, y_test)}


def _damaged(path: str, why: str) -> HastenError:
    return HastenError(
        f"Cannot read {path}: {why}. Write it with numpy.savez, with {', '.join(_ARRAYS)}."
    )
