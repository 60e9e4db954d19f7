"""`tensorflow_datasets`, for the data sets in the data folder or in `keras.datasets`."""

import re
from types import SimpleNamespace
from typing import Any

from hasten.base.errors import HastenError
from hasten.legacy import datasets, packages, places
from hasten.legacy.datasets import Splits
from hasten.legacy.packages import keras
from hasten.legacy.record import note

_IN_KERAS = ("mnist", "fashion_mnist", "cifar10", "cifar100")
_SLICE = re.compile(r"(\w+)(?:\[(-?\d+%?)?:(-?\d+%?)?\])?")
_numpy: Any = packages.Lazy("numpy")


class Split(str):
    TRAIN, TEST, VALIDATION, ALL = "train", "test", "validation", "all"


def disable_progress_bar() -> None:
    if packages.is_installed("tensorflow_datasets"):
        packages.required("tensorflow_datasets", "tfds").disable_progress_bar()


def as_numpy(dataset: Any) -> Any:
    def convert(each: Any) -> Any:
        return _Arrays(each) if hasattr(each, "as_numpy_iterator") else each.numpy()

    return packages.required("tensorflow", "tfds").nest.map_structure(convert, dataset)


class _Arrays:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __iter__(self) -> Any:
        return self._dataset.as_numpy_iterator()

    def __len__(self) -> int:
        return len(self._dataset)


def load(name: str, split: Any = None, **options: Any) -> Any:
    plain = name.partition(":")[0]
    if options.pop("try_gcs", False):
        note("try_gcs= is ignored")
    if datasets.folder is not None:
        stored = datasets.read(plain)
    elif plain in _IN_KERAS and not packages.is_installed("tensorflow_datasets"):
        note(f"{plain} comes from keras.datasets")
        stored = dict(
            zip(("train", "test"), getattr(keras.datasets, plain).load_data(), strict=True)
        )
    else:
        return packages.required("tensorflow_datasets", "tfds.load").load(
            name, split=split, **options
        )

    stored = {
        key: (x[..., None] if x.ndim == 3 else x, y.reshape(-1).astype("int64"))
        for key, (x, y) in stored.items()
    }
    tensorflow = packages.required("tensorflow", "tfds.load")

    def dataset(wanted: str) -> Any:
        images, labels = _selected(stored, wanted)
        examples = (
            (images, labels) if options.get("as_supervised") else {"image": images, "label": labels}
        )
        if (size := options.get("batch_size")) == -1:
            return tensorflow.nest.map_structure(tensorflow.constant, examples)
        whole = tensorflow.data.Dataset.from_tensor_slices(examples)
        return whole.batch(size) if size else whole

    result = tensorflow.nest.map_structure(dataset, split or {key: key for key in stored})
    return (result, _information(plain, stored)) if options.get("with_info") else result


def _selected(stored: Splits, wanted: str) -> tuple[Any, ...]:
    """For example `train[:80%]+test[-100:]`."""
    parts = []
    for piece in (wanted.replace(" ", "") if wanted != "all" else "+".join(stored)).split("+"):
        match = _SLICE.fullmatch(piece)
        if match is None or match[1] not in stored:
            raise HastenError(
                f"{places.here()}: there is no split {piece!r}. "
                f"Use {' or '.join(stored)}, whole or sliced as in train[:80%]."
            )
        arrays = stored[match[1]]
        start, stop = (_bound(text, len(arrays[0])) for text in match.groups()[1:])
        parts.append([array[start:stop] for array in arrays])
    return tuple(map(_numpy.concatenate, zip(*parts, strict=True)))


def _bound(text: str | None, count: int) -> int | None:
    if text is None:
        return None
    return round(int(text[:-1]) * count / 100) if text.endswith("%") else int(text)


class _SplitSizes(dict[str, Any]):
    def __init__(self, stored: Splits) -> None:
        self._stored = stored
        self.total_num_examples = sum(len(x) for x, _ in stored.values())
        super().__init__({key: self.__missing__(key) for key in stored})

    def __missing__(self, wanted: str) -> Any:
        return SimpleNamespace(name=wanted, num_examples=len(_selected(self._stored, wanted)[0]))


def _information(name: str, stored: Splits) -> Any:
    images, classes = stored["train"][0], 1 + max(int(y.max()) for _, y in stored.values())
    features = {
        "image": SimpleNamespace(shape=images.shape[1:], dtype=images.dtype),
        # The files hold no names for the classes.
        "label": SimpleNamespace(
            shape=(),
            num_classes=classes,
            names=list(map(str, range(classes))),
            int2str=lambda n: str(int(n)),
        ),
    }
    return SimpleNamespace(
        name=name, features=features, splits=_SplitSizes(stored), supervised_keys=("image", "label")
    )
