"""Hooks `fit`, so that it saves between steps and resumes where its checkpoint was.

A checkpoint is taken just before a step, or when `fit` has ended. The script runs again from its
top, and each `fit` that had ended returns at once with the model and the history that it had then.
"""

import contextlib
import functools
import inspect
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras.src.trainers.epoch_iterator import EpochIterator

from hasten.base.errors import HastenError
from hasten.base.patching import wrap
from hasten.training.checkpoints import replay
from hasten.training.checkpoints.keeper import Keeper
from hasten.training.checkpoints.state import State, difference, outline_of
from hasten.training.progress import progress_of

# A script that calls `fit` in a loop would write a file for each. Those without one run again.
_ENDS_ALWAYS_SAVED = 20


def keep_checkpoints(trainer: type, keeper: Keeper) -> None:
    numbers, running, home = (
        itertools.count(1),
        list["_Fit"](),
        (os.getpid(), threading.main_thread()),
    )

    def is_home() -> bool:
        """Fits in other threads and processes come in no fixed order, so they are not saved."""
        return (os.getpid(), threading.current_thread()) == home

    def fit(original: Any, model: Any, /, *arguments: Any, **options: Any) -> Any:
        if running or not is_home():  # One inside a callback is part of the outer one's step.
            return original(model, *arguments, **options)
        given = inspect.signature(original).bind(model, *arguments, **options).arguments
        running.append(_Fit(keeper, next(numbers), model, given.get("initial_epoch", 0)))
        try:
            with keeper.catching_sigterm():
                return running[0].run(lambda: original(model, *arguments, **options))
        finally:
            running.clear()

    def reset(original: Any, feed: Any) -> None:
        original(feed)
        if running and is_home() and not running[0].feed:  # `fit` resets its own feed first.
            running[0].adopt(feed)

    def on_train_begin(original: Any, callbacks: Any, *arguments: Any, **options: Any) -> None:
        begin = functools.partial(original, callbacks, *arguments, **options)
        if running and is_home() and not running[0].state:
            running[0].begin(callbacks, begin)
        else:
            begin()

    wrap(trainer, "fit", fit)
    wrap(EpochIterator, "reset", reset)
    wrap(keras.callbacks.CallbackList, "on_train_begin", on_train_begin)


class _Fit:
    def __init__(self, keeper: Keeper, number: int, model: Any, first_epoch: int) -> None:
        self._keeper, self._number, self._model = keeper, number, model
        self._first_epoch = self._epoch = first_epoch
        self.feed: Any = None
        self.state: State | None = None
        self._stored: dict[str, Any] | None = None
        self._is_over = False
        self._undo = contextlib.ExitStack()

    def run(self, fit: Callable[[], Any]) -> Any:
        with self._undo:
            history = fit()
        assert self.state
        keeper, has_files = self._keeper, self._number <= _ENDS_ALWAYS_SAVED
        if self._is_over and self._stored:
            self.state.put_back(self._stored["state"])
        elif keeper.is_due or (
            keeper.is_first and (has_files or keeper.folder.files_of(self._number))
        ):
            self._save(None, self.state.take)
        return history

    def adopt(self, feed: Any) -> None:
        self.feed, self._begin_epoch = feed, feed._enumerate_iterator
        self._batches = feed.num_batches
        feed._enumerate_iterator = self._steps

    def begin(self, callbacks: Any, begin: Callable[[], None]) -> None:
        model, listed = self._model, callbacks.callbacks
        self.state, self._outline = State(model, listed), outline_of(model)
        self._stored = stored = self._keeper.latest(self._number)
        if stored is None:
            begin()
            self._epoch = model._initial_epoch or self._first_epoch
            return
        self._check(stored)
        epochs, earlier = callbacks.params["epochs"], model._initial_epoch
        self._is_over = stored["has_stopped"] or stored["epoch"] >= epochs
        self._undo.callback(setattr, model, "_initial_epoch", earlier)
        self._undo.callback(setattr, callbacks, "callbacks", listed)
        if self._is_over:
            callbacks.callbacks = []
            self._keeper.say(
                f"fit {self._number} had ended, so its result is taken from "
                f"{self._keeper.folder.path}. Delete that folder to train afresh"
            )
        elif self._keeper.is_first:
            self.state.continue_logs(stored["state"])
        begin()
        self._epoch = model._initial_epoch = max(epochs * self._is_over, stored["epoch"])
        if not self._is_over:
            self._announce(stored)
            replay.pass_epochs(self.feed, stored["epoch"] - self._first_epoch, self._begin_epoch)
            self.state.put_back(stored["state"])

    def _check(self, stored: dict[str, Any]) -> None:
        why = difference(stored["outline"], self._outline)
        if why is None and stored["step"] and stored["batches"] != self._batches:
            why = f"its epochs have {stored['batches']} steps, not {self._batches}"
        if why:
            raise HastenError(
                f"The checkpoint in {self._keeper.folder.path} is from another model or other "
                f"data: {why}. Give --checkpoint another folder, or delete that one."
            )

    def _announce(self, stored: dict[str, Any]) -> None:
        place = f"epoch {stored['epoch'] + 1}, step {(stored['step'] or 0) + 1}"
        self._keeper.say(f"resuming fit {self._number} at {place}, from {self._keeper.folder.path}")
        if not replay.is_exact(self.feed):
            self._keeper.say(
                "the resume may not be exact: a generator or a dataset cannot be saved, "
                "so it is read again up to that step"
            )
        if stored["step"] is None:  # It is asked for more epochs, so what followed is void.
            self._keeper.forget_after(self._number)

    def _steps(self) -> Iterator[tuple[int, int, Iterator[Any]]]:
        """One epoch. Keras has reset the metrics and told the callbacks."""
        assert self.state
        stored, self._stored = self._stored, None
        resumed_at = stored and stored["step"]
        epoch, self._epoch = self._epoch, self._epoch + 1
        progress = progress_of(self._model)
        for step, last, batches in self._begin_epoch():
            if stored and resumed_at is not None and step <= resumed_at:
                if step < resumed_at:
                    next(batches, None)
                    continue
                self.state.put_back(stored["state"])
                if progress:
                    progress.step = step
            elif self._keeper.is_due:
                batches = self._save_before(epoch, step, batches)
            yield step, last, batches

    def _save_before(self, epoch: int, step: int, batches: Iterator[Any]) -> Iterator[Any]:
        """Keras cannot resume an epoch that has no step left, and may not know where one ends."""
        assert self.state
        state = self.state.take()
        if drawn := list(itertools.islice(batches, 1)):
            self._save(step, lambda: state, epoch)
        return itertools.chain(drawn, batches)

    def _save(self, step: int | None, state: Callable[[], Any], epoch: int | None = None) -> None:
        position = {
            "epoch": self._epoch if epoch is None else epoch,
            "step": step,
            "batches": self._batches,
            "has_stopped": step is None and bool(self._model.stop_training),
            "outline": self._outline,
        }
        self._keeper.save(self._number, lambda: {**position, "state": state()})
