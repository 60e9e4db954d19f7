"""Finds the signs of a script's era.

Proof of age is only ever something that fails on Keras 3, so a script that works there keeps
Keras 3's meanings.
"""

import ast
import functools
import re
from collections.abc import Iterator

from hasten.legacy.eras import ANY, KERAS_2, OLD, ONLY_TODAY, UNTIL_2018, UNTIL_2019, Eras
from hasten.legacy.names.tables import OLD_MODULES
from hasten.legacy.reading.outline import Outline, last_name
from hasten.legacy.record import Clue

_KERAS = r"(tensorflow\.)?keras\."
_TPU = r"tensorflow\.(distribute\.(experimental\.)?TPUStrategy|tpu\.experimental)"
# Full names, as the script spells them. The first pattern that matches counts.
_NAMES: dict[str, Eras] = {
    _KERAS + r"(ops|random|distribution|config|tree|src|utils\.PyDataset)|jax": ONLY_TODAY,
    r"plaidml|keras\.backend\.(tensorflow_backend|theano_backend|\w*image_dim_ordering)": KERAS_2,
    r"tensorflow\.contrib\.tpu\.(keras_to_tpu_model|TPUDistributionStrategy)": UNTIL_2018,
    r"tensorflow\.(contrib|app|flags|gfile|logging|layers|train\.\w+Optimizer|\w*Session|ConfigProto"
    r"|GPUOptions|placeholder|set_random_seed|get_variable|\w+_default_graph|enable_eager_execution"
    r"|global_variables_initializer|random_normal|random_uniform|truncated_normal|log)": UNTIL_2019,
    _KERAS + r"(backend\.[gs]et_session|layers\.CuDNN\w+)": UNTIL_2019,
    _TPU: OLD,
    _KERAS + r"(optimizers\.(legacy|[a-z]+_v2)|layers\.experimental)": OLD - UNTIL_2019,
    _KERAS + r"(utils\.multi_gpu_model|optimizers\.(n?adam|sgd|rmsprop|adadelta|adagrad)"
    r"|mixed_precision\.experimental|backend\.(function|\w*learning_phase))": OLD,
    r"keras\.preprocessing\.(text|image\.ImageDataGenerator|sequence\.TimeseriesGenerator)": OLD,
    r"keras\.backend\.(mean|sum|square|sqrt|exp|log|max|clip|round|abs|dot|cast|reshape|variable"
    r"|shape|int_shape|[gs]et_value|eval|flatten|random_normal|expand_dims|concatenate)": OLD,
    "|".join(map(re.escape, OLD_MODULES)): OLD,
}
# What a name makes likely, without proving it.
_HINTS: dict[str, Eras] = {
    r"tensorflow\.(python\.)?keras": ANY - KERAS_2,
    r"tensorflow\.(random\.set_seed|function|GradientTape)": ANY - UNTIL_2019,
}
_METHODS = frozenset(
    {"fit_generator", "evaluate_generator", "predict_generator", "predict_classes"}
)
# Arguments of Keras's classes and functions, and of a model's `fit` and `compile`.
_KEYWORDS: dict[str, Eras] = {
    **dict.fromkeys(("lr", "schedule_decay", "period", "batch_input_shape", "write_grads"), OLD),
    **dict.fromkeys(("border_mode", "subsample", "nb_filter", "init", "W_regularizer"), KERAS_2),
}
_METHOD_KEYWORDS: dict[str, Eras] = {
    "nb_epoch": KERAS_2,
    **dict.fromkeys(("use_multiprocessing", "max_queue_size", "sample_weight_mode"), OLD),
    "experimental_steps_per_execution": OLD - UNTIL_2019,
}
_TEXTS: dict[str, Eras] = {
    r"plaidml\.keras\.backend|PLAIDML_\w+": KERAS_2,
    r"COLAB_TPU_ADDR|TPU_IP": OLD,
}


_TABLES = {"names": _NAMES, "hints": _HINTS, "texts": _TEXTS}


@functools.cache
def _first_match(table: str, name: str) -> Eras | None:
    rows = _TABLES[table].items()
    return next((eras for key, eras in rows if re.match(rf"({key})(\.|$)", name)), None)


def _can_do_without_a_tpu(outline: Outline) -> bool:
    """Such a script runs on Keras 3, and never gets to its lines for the TPU."""
    return any(
        "TPUClusterResolver" in ast.unparse(node)
        and not re.search(r"\b(raise|exit)\b", " ".join(map(ast.unparse, node.handlers)))
        for node in outline.nodes
        if isinstance(node, ast.Try)
    )


def find_clues(outline: Outline) -> Iterator[Clue]:
    for node in outline.nodes:
        match node:
            case ast.Call(_, [ast.Constant("tensorflow_version"), ast.Constant(str(version))]) if (
                version
            ):
                eras = UNTIL_2019 if version.startswith("1") else OLD - UNTIL_2019
                yield Clue(eras, f"it asks for TensorFlow {version}", outline.place(node))
    for node in outline.sure_nodes:
        for sign, eras in _proofs(outline, node):
            yield Clue(eras, sign, outline.place(node))
        for sign, eras in _hints(outline, node):
            yield Clue(eras, sign, outline.place(node), is_proof=False)


def _proofs(outline: Outline, node: ast.AST) -> Iterator[tuple[str, Eras]]:
    for name in outline.names_in(node):
        eras = _first_match("names", name)
        if eras and not (re.match(_TPU, name) and _can_do_without_a_tpu(outline)):
            yield f"it uses {name}", eras
    match node:
        case ast.Attribute(attr=name) if name in _METHODS and name not in outline.bound:
            yield f"it uses {name}", OLD
        case ast.Constant(str(text)) if eras := _first_match("texts", text):
            yield f"it mentions {text}", eras
        case ast.Call(function, _, keywords):
            table = _METHOD_KEYWORDS if last_name(function) in ("fit", "compile") else {}
            table = _KEYWORDS if re.match(_KERAS, outline.full_name(function)) else table
            yield from ((f"it passes {k.arg}=", table[k.arg]) for k in keywords if k.arg in table)


def _hints(outline: Outline, node: ast.AST) -> Iterator[tuple[str, Eras]]:
    for name in outline.names_in(node):
        if eras := _first_match("hints", name):
            yield f"it uses {name}", eras
    match node:
        case ast.Constant("val_accuracy"):
            yield "it reads val_accuracy", ANY - UNTIL_2019
        case ast.Call(function, _, keywords) if re.match(_KERAS, outline.full_name(function)):
            if any(keyword.arg == "learning_rate" for keyword in keywords):
                yield "it passes learning_rate=", ANY - UNTIL_2018


# Keys of the logs that are gone, and the key that a script of today would read.
_OLD_KEYS = {"acc": "accuracy", "mean_absolute_error": "mae", "mean_squared_error": "mse"}


class OldKeys:
    """Reading `acc` proves nothing if the script names a metric so, or reads `accuracy` too."""

    def __init__(self) -> None:
        self._named: set[str] = set()
        self._read: set[str] = set()

    def clues(self, outline: Outline) -> Iterator[Clue]:
        read = {node: key for node in outline.nodes if (key := _key_read(node))}
        self._read.update(read.values())
        self._named.update(name for node in outline.nodes for name in _metrics_named(node))
        for node, key in read.items():
            is_gone = key in _OLD_KEYS and key not in self._named
            if is_gone and _OLD_KEYS[key] not in self._read and node in outline.sure_nodes:
                yield Clue(UNTIL_2019, f"it reads the key {key}", outline.place(node))


def _metrics_named(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.keyword("name", ast.Constant(str(name))) | ast.FunctionDef(name):
            yield name
        case ast.List(items) | ast.Dict(_, items):
            for item in items:
                if isinstance(item, ast.Constant):
                    yield str(item.value)
                elif (name := last_name(getattr(item, "func", item))) != "acc":  # A variable.
                    yield re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _metric_of(key: str) -> str:
    """Without the prefixes for validation and for an output."""
    known = (old for old in _OLD_KEYS if f"_{key}".endswith(f"_{old}"))
    return next(known, key.rpartition("_")[2])


def _key_read(node: ast.AST) -> str | None:
    """The metric that a node looks up in a history or in logs, monitors, or names a file by."""
    match node:
        case ast.Subscript(owner, ast.Constant(str(key)), ast.Load()) | ast.Call(
            ast.Attribute(owner, "get"), [ast.Constant(str(key)), *_]
        ) if re.search(r"\.history$|^logs$|^history_dict$", ast.unparse(owner)):
            return _metric_of(key)
        case ast.keyword("monitor", ast.Constant(str(key))):
            return _metric_of(key)
        case ast.Call(function, arguments) if last_name(function) == "ModelCheckpoint":
            if re.search(r"\bval_acc\b", " ".join(map(ast.unparse, arguments))):
                return "acc"
    return None
