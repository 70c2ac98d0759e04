"""Finds the call of `lm_eval.evaluate` that a task is part of, and with it the model."""

import inspect
from functools import cached_property
from typing import Any

from lm_eval.api.model import LM, CachingLM, hash_args

from ubench_tasks.bridges.lm_eval_observers import BackendObserver, attach_observer

_FRAME_VARIABLE = "ubench_evaluation"


class EvaluationContext:
    """The state that all tasks of one call of `lm_eval.evaluate` share."""

    def __init__(self, model: LM | CachingLM | None, *, logs_samples: bool = True) -> None:
        """Store lm-eval's `model`, without its `CachingLM` wrapper; None means unknown.

        If it is one of lm-eval's own backends, it is patched to record generated tokens or API
        responses, and its `--use_cache` store is kept for eviction. `logs_samples` is lm-eval's
        `--log_samples`.
        """
        self.model: Any = model.lm if isinstance(model, CachingLM) else model
        self.is_builtin_backend = not hasattr(self.model, "identify_model")
        self._logs_samples = logs_samples
        self._builtin_cache = None
        if self.is_builtin_backend:
            self.observer = attach_observer(self.model)
            if isinstance(model, CachingLM):
                self._builtin_cache = model.dbdict
        else:
            self.observer = BackendObserver(None)

    @property
    def bypasses_cache(self) -> bool:
        """Whether lm-eval's `--use_cache` was given for one of lm-eval's own backends.

        That cache is bypassed by evicting each request's entry, as its keys omit the model.
        """
        return self._builtin_cache is not None

    def evict_cached_reply(self, request_arguments: tuple[object, ...]) -> None:
        """Delete the reply to `request_arguments` from lm-eval's `--use_cache` store, if present.

        This applies only to lm-eval's own backends, whose cache keys omit the model, so that the
        entry may be another model's reply.
        """
        if self._builtin_cache is not None:
            self._builtin_cache.pop(hash_args("generate_until", request_arguments), None)

    @cached_property
    def model_hash(self) -> str | None:
        """A hash of the model's weights or version; None if unknown or without `--log_samples`."""
        if not self._logs_samples:
            return None
        if not self.is_builtin_backend:
            model_hash: str | None = self.model.identify_model()
            return model_hash
        from ubench_tasks.bridges.lm_eval_model_hash import identify_builtin_model

        return identify_builtin_model(self.model)


def find_evaluation_context(chat_template: object) -> EvaluationContext:
    """Return the state that the tasks of the enclosing `lm_eval.evaluate` call share.

    The call stack is searched for an lm-eval model in a variable `lm`, and the result is cached in
    that frame. Without such a frame, return a new context for the backend that the method
    `chat_template` is bound to, if any.
    """
    frame = inspect.currentframe()
    while frame:
        frame_locals = frame.f_locals
        model = frame_locals.get("lm")
        if isinstance(model, LM | CachingLM):
            if _FRAME_VARIABLE not in frame_locals:
                logs_samples = bool(frame_locals.get("log_samples", True))
                frame_locals[_FRAME_VARIABLE] = EvaluationContext(model, logs_samples=logs_samples)
            evaluation_context: EvaluationContext = frame_locals[_FRAME_VARIABLE]
            return evaluation_context
        frame = frame.f_back
    return EvaluationContext(getattr(chat_template, "__self__", None))
