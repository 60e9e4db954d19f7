"""Finds the signs of a script's era.

Proof of age is only ever something that fails on Keras 3, so a script that works there keeps
Keras 3's meanings.
"""

import ast
import re
from collections.abc import Iterator

from hasten.legacy.eras import ANY, KERAS_2, OLD, ONLY_TODAY, UNTIL_2018, UNTIL_2019, Eras
from hasten.legacy.names.tables import OLD_MODULES
from hasten.legacy.reading.outline import Outline, last_name
from hasten.legacy.record import Clue

_KERAS = r"(tensorflow\.)?keras\."
# Full names, as the script spells them. The first pattern that matches counts.
_NAMES: dict[str, Eras] = {
    _KERAS + r"(ops|random|distribution|config|tree|src|utils\.PyDataset)|jax": ONLY_TODAY,
    r"plaidml|keras\.backend\.(tensorflow_backend|theano_backend|\w*image_dim_ordering)": KERAS_2,
    r"tensorflow\.contrib\.tpu\.(keras_to_tpu_model|TPUDistributionStrategy)": UNTIL_2018,
    r"tensorflow\.(contrib|app|flags|gfile|logging|layers|train\.\w+Optimizer|\w*Session|ConfigProto"
    r"|GPUOptions|placeholder|set_random_seed|get_variable|\w+_default_graph|enable_eager_execution"
    r"|global_variables_initializer|random_normal|random_uniform|truncated_normal|log)": UNTIL_2019,
    _KERAS + r"(backend\.[gs]et_session|layers\.CuDNN\w+)": UNTIL_2019,
    r"tensorflow\.(distribute\.(experimental\.)?TPUStrategy|tpu\.experimental)": OLD,
    _KERAS + r"(utils\.multi_gpu_model|optimizers\.(legacy|[a-z]+_v2|adam|sgd|rmsprop)"
    r"|(layers|mixed_precision)\.experimental|backend\.(function|\w*learning_phase))": OLD,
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


def _first_match(table: dict[str, Eras], name: str) -> Eras | None:
    return next((eras for key, eras in table.items() if re.match(rf"({key})(\.|$)", name)), None)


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
        if eras := _first_match(_NAMES, name):
            yield f"it uses {name}", eras
    match node:
        case ast.Attribute(attr=name) if name in _METHODS and name not in outline.bound:
            yield f"it uses {name}", OLD
        case ast.Constant(str(text)) if eras := _first_match(_TEXTS, text):
            yield f"it mentions {text}", eras
        case ast.Call(function, _, keywords):
            table = _METHOD_KEYWORDS if last_name(function) in ("fit", "compile") else {}
            table = _KEYWORDS if re.match(_KERAS, outline.full_name(function)) else table
            yield from ((f"it passes {k.arg}=", table[k.arg]) for k in keywords if k.arg in table)


def _hints(outline: Outline, node: ast.AST) -> Iterator[tuple[str, Eras]]:
    for name in outline.names_in(node):
        if eras := _first_match(_HINTS, name):
            yield f"it uses {name}", eras
    match node:
        case ast.Constant("val_accuracy"):
            yield "it reads val_accuracy", ANY - UNTIL_2019
        case ast.Call(function, _, keywords) if re.match(_KERAS, outline.full_name(function)):
            if any(keyword.arg == "learning_rate" for keyword in keywords):
                yield "it passes learning_rate=", ANY - UNTIL_2018


class OldKeys:
    """Reading `acc` proves nothing if the script names a metric so, or reads `accuracy` too."""

    def __init__(self) -> None:
        self._is_explained = False

    def clues(self, outline: Outline) -> Iterator[Clue]:
        self._is_explained |= any(
            _names_acc(n) or _key_read(n) == "accuracy" for n in outline.nodes
        )
        for node in outline.sure_nodes:
            if not self._is_explained and _key_read(node) == "acc":
                yield Clue(UNTIL_2019, "it reads the key acc", outline.place(node))


def _names_acc(node: ast.AST) -> bool:
    match node:
        case ast.keyword("name", ast.Constant("acc")) | ast.FunctionDef("acc"):
            return True
        case ast.List(items) | ast.Dict(_, items):
            return any(isinstance(item, ast.Constant) and item.value == "acc" for item in items)
    return False


def _key_read(node: ast.AST) -> str | None:
    """The metric that a node looks up in a history or in logs, monitors, or names a file by."""
    match node:
        case ast.Subscript(owner, ast.Constant(str(key)), ast.Load()) | ast.Call(
            ast.Attribute(owner, "get"), [ast.Constant(str(key)), *_]
        ) if re.search(r"\.history$|^logs$|^history_dict$", ast.unparse(owner)):
            return key.rpartition("_")[2]
        case ast.keyword("monitor", ast.Constant(str(key))):
            return key.rpartition("_")[2]
        case ast.Call(function, arguments) if last_name(function) == "ModelCheckpoint":
            if re.search(r"\bval_acc\b", " ".join(map(ast.unparse, arguments))):
                return "acc"
    return None
