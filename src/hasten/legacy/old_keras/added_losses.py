"""Losses and metrics that are added to a finished model, as tensors of its graph."""

import collections
from typing import Any

import keras
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.models.functional import Functional
from keras.src.ops.function import Function
from keras.src.utils import tracking

from hasten.base.patching import wrap
from hasten.legacy.record import cannot, note


def install() -> None:
    wrap(Functional, "add_loss", _add_loss)
    wrap(Functional, "compute_loss", _with_added_metrics)
    Functional.add_metric = _add_metric


def _with_added_metrics(original: Any, model: Any, /, *arguments: Any, **options: Any) -> Any:
    for layer in model._layers:
        if isinstance(layer, _Tap) and layer.pending and not in_symbolic_scope():
            layer.mean.update_state(layer.pending.pop())
    return original(model, *arguments, **options)


class _Tap(keras.layers.Layer):  # type: ignore[misc]
    """Passes its first input on. Its second is a loss, or the metric of that name."""

    def __init__(self, metric: str | None) -> None:
        super().__init__(autocast=False)
        self.supports_masking = True
        self.pending: collections.deque[Any] = collections.deque(maxlen=1)
        self.mean: Any = metric and keras.metrics.Mean(metric)

    def call(self, passed: Any, value: Any) -> Any:
        if self.mean:
            self.pending.append(value)  # On JAX, a metric cannot change in the forward pass.
        else:
            self.add_loss(keras.ops.mean(value))
        return passed

    def compute_output_spec(self, passed: Any, value: Any) -> Any:
        return keras.KerasTensor(passed.shape, passed.dtype)

    def get_config(self) -> dict[str, Any]:
        raise cannot(
            "saving a whole model after add_loss or add_metric",
            "Use save_weights, or call add_loss in a layer",
        )


def _tap(model: Any, value: Any, metric: str | None) -> None:
    first, *others = model.outputs
    outputs = keras.tree.pack_sequence_as(
        model._outputs_struct, [_Tap(metric)(first, value), *others]
    )
    with tracking.DotNotTrackScope():
        Function.__init__(model, model._inputs_struct, outputs, name=model.name)
    for layer in model.layers:
        model._tracker.track(layer)


def _add_loss(original: Any, model: Any, loss: Any) -> None:
    if not isinstance(loss, keras.KerasTensor):
        return original(model, loss)  # type: ignore[no-any-return]
    note("add_loss computes its tensor in a layer of the model")
    return _tap(model, loss, None)


def _add_metric(
    model: Any, value: Any, name: str = "metric", aggregation: str | None = None
) -> None:
    note("add_metric computes its tensor in a layer of the model")
    _tap(model, value, name)
