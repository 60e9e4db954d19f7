"""Losses and metrics that are added to a finished model, as tensors of its graph, or read them."""

import collections
import contextlib
import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

import keras
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.models.functional import Functional
from keras.src.ops.function import Function
from keras.src.utils import tracking
from keras.src.utils.python_utils import is_default

from hasten.base.patching import wrap
from hasten.legacy import places
from hasten.legacy.record import cannot, note


def install() -> None:
    wrap(Functional, "add_loss", _add_loss)
    wrap(Functional, "compute_loss", _with_added_metrics)
    Functional.add_metric = _add_metric


def _with_added_metrics(original: Any, model: Any, /, *arguments: Any, **options: Any) -> Any:
    for layer in model._layers:
        if isinstance(layer, _Tap) and layer.mean and layer.pending and not in_symbolic_scope():
            layer.mean.update_state(layer.pending.pop())
    return original(model, *arguments, **options)


class _Tap(keras.layers.Layer):  # type: ignore[misc]
    """Passes its first input on. Its second is a loss, or is kept for a metric or a loss."""

    def __init__(self, metric: str | None = None, is_loss: bool = False) -> None:
        super().__init__(autocast=False)
        self.supports_masking, self._is_loss = True, is_loss
        self.pending: collections.deque[Any] = collections.deque(maxlen=1)
        self.mean: Any = metric and keras.metrics.Mean(metric)

    def call(self, passed: Any, value: Any) -> Any:
        if self._is_loss:
            self.add_loss(keras.ops.mean(value))
        else:
            self.pending.append(value)  # On JAX, a metric cannot change in the forward pass.
        return passed

    def compute_output_spec(self, passed: Any, value: Any) -> Any:
        return keras.KerasTensor(passed.shape, passed.dtype)

    def get_config(self) -> dict[str, Any]:
        raise cannot(
            "saving a whole model whose loss or metric is made from its tensors",
            "Use save_weights, or call add_loss in a layer",
        )


def _tap(model: Any, value: Any, tap: _Tap) -> None:
    first, *others = model.outputs
    outputs = keras.tree.pack_sequence_as(model._outputs_struct, [tap(first, value), *others])
    with tracking.DotNotTrackScope():
        Function.__init__(model, model._inputs_struct, outputs, name=model.name)
    for layer in model.layers:
        model._tracker.track(layer)


def _add_loss(original: Any, model: Any, loss: Any) -> None:
    if not isinstance(loss, keras.KerasTensor):
        return original(model, loss)  # type: ignore[no-any-return]
    note("add_loss computes its tensor in a layer of the model")
    return _tap(model, loss, _Tap(is_loss=True))


def _add_metric(
    model: Any, value: Any, name: str = "metric", aggregation: str | None = None
) -> None:
    note("add_metric computes its tensor in a layer of the model")
    _tap(model, value, _Tap(name))


def connect(model: Any, options: dict[str, Any]) -> None:
    """For `compile`. The loss of an old autoencoder reads the encoder's tensors from outside."""
    if not isinstance(model, Functional):
        return
    losses = options.get("loss")
    if isinstance(losses, dict):
        outputs = dict(zip(model.output_names, model.outputs, strict=True))
        options["loss"] = {k: _connected(model, v, outputs.get(k)) for k, v in losses.items()}
    elif isinstance(losses, list) and len(losses) == len(model.outputs):
        pairs = zip(losses, list(model.outputs), strict=True)
        options["loss"] = [_connected(model, *pair) for pair in pairs]
    elif _reads_tensors(losses):
        options["loss"] = _connected(model, losses, model.outputs[0])
    metrics = options.get("metrics")
    if isinstance(metrics, list) and any(map(_reads_tensors, metrics)):
        for metric in filter(_reads_tensors, metrics):
            true, found = _stand_ins(model.outputs[0])
            value = metric(true, found)
            if any(each is true or each is found for each in _sources(model, value)):
                raise cannot(
                    "a metric of both its arguments and a model's tensors", "Make those outputs"
                )
            _add_metric(model, value, metric.__name__)
        options["metrics"] = [each for each in metrics if not _reads_tensors(each)] or None


def inline(original: Any, layer: Any, /, *arguments: Any, **options: Any) -> Any:
    """For `__call__`. A layer with no weights that names outside tensors joins their graph."""
    is_symbolic = any(map(keras.backend.is_keras_tensor, keras.tree.flatten(arguments)))
    call = types.MethodType(type(layer).call, layer)
    if not is_symbolic or layer.weights or not is_default(layer.build) or not _reads_tensors(call):
        return original(layer, *arguments, **options)
    note("the layer names tensors from outside, so its operations join the model's graph")
    losses = []
    vars(layer)["add_loss"] = lambda loss, inputs=None: losses.append(loss)
    outputs = call(*arguments, **options)
    first, *others = keras.tree.flatten(outputs)
    for loss in losses:
        first = _Tap(is_loss=True)(first, loss)
    return keras.tree.pack_sequence_as(outputs, [first, *others])


def _reads_tensors(function: Any, depth: int = 3) -> bool:
    """Whether it, or a function that it calls, names a symbolic tensor."""
    if not depth or not (inspect.isfunction(function) or inspect.ismethod(function)):
        return False
    return any(
        isinstance(value, keras.KerasTensor) or _reads_tensors(value, depth - 1)
        for value in _named_by(function)
    )


def _named_by(function: Any) -> Iterator[Any]:
    if not places.is_users(getattr(function, "__globals__", {})):
        return
    steps = list(dis.get_instructions(function))
    values = [function.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    yield from values
    for owner in (getattr(function, "__self__", None), *values):
        for name in function.__code__.co_names:
            yield inspect.getattr_static(owner, name, None)


def _stand_ins(output: Any) -> list[Any]:
    return [keras.Input(batch_shape=output.shape, dtype=output.dtype) for _ in range(2)]


def _sources(model: Any, value: Any) -> list[Any]:
    """The inputs, and the tensors of the model, that `value` is computed from."""
    own = {id(t) for nodes in model._nodes_by_depth.values() for n in nodes for t in n.outputs}
    found, pending, seen = [], [value], set()
    while pending:
        if id(tensor := pending.pop()) not in seen and isinstance(tensor, keras.KerasTensor):
            seen.add(id(tensor))
            operation, index, _ = tensor._keras_history
            node = operation._inbound_nodes[index]
            if id(tensor) in own or node.is_input:
                found.append(tensor)
            else:
                pending += node.input_tensors
    return found


def _connected(model: Any, loss: Any, output: Any) -> Any:
    if output is None or not _reads_tensors(loss):
        return loss
    true, found = _stand_ins(output)
    value = loss(true, found)
    sources = _sources(model, value)
    note("the loss gets the tensors that it names from the model's forward pass")
    taps = {id(each): _Tap() for each in sources if each is not true and each is not found}
    for each in sources:
        if id(each) in taps:
            _tap(model, each, taps[id(each)])

    def connected(y_true: Any, y_pred: Any) -> Any:
        if in_symbolic_scope():  # Keras looks for the loss's shape apart from the forward pass.
            return keras.ops.mean(y_pred)
        known = {key: tap.pending[0] for key, tap in taps.items()}
        return _computed(value, known | {id(true): y_true, id(found): y_pred})

    connected.__name__ = loss.__name__
    return connected


def _computed(tensor: Any, known: dict[int, Any]) -> Any:
    """`known` holds the values so far, by the identity of their symbolic tensors."""
    if id(tensor) not in known:
        operation, index, _ = tensor._keras_history
        node = operation._inbound_nodes[index]
        for each in node.input_tensors:
            _computed(each, known)
        arguments, options = node.arguments.fill_in(known)
        results = keras.tree.flatten(operation(*arguments, **options))
        known.update(zip(map(id, node.outputs), results, strict=True))
    return known[id(tensor)]
