"""Recognises the objects of transformers that are given as a model, without importing it."""

from dataclasses import dataclass
from typing import Any

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.targets.base import Target

_PAIR_ADVICE = "give (model, tokenizer) or a text-generation pipeline"


@dataclass(frozen=True, eq=False, repr=False)
class ModelWithTokenizer:
    """`(model, tokenizer)` as one value, which is never taken for a list that can be stored."""

    model: Any
    tokenizer: Any


def _has_base_class(value: object, *class_names: str) -> bool:
    """Return whether `value` derives from one of `class_names` of transformers or peft."""
    return any(
        base.__name__ in class_names and base.__module__.startswith(("transformers.", "peft."))
        for base in type(value).__mro__
    )


def _is_model(value: object) -> bool:
    """Return whether `value` is a transformers or peft model, possibly compiled."""
    compiled_model = getattr(value, "__dict__", {}).get("_modules", {}).get("_orig_mod")
    return _has_base_class(compiled_model or value, "PreTrainedModel", "PeftModel")


def _is_tokenizer(value: object) -> bool:
    """Return whether `value` is a transformers tokenizer."""
    return _has_base_class(value, "PreTrainedTokenizerBase")


def wrap_model_pair(model: Any) -> Any:
    """Return a `ModelWithTokenizer` if `model` is a tuple or a list, and otherwise `model`.

    Raise `UbenchError` if the sequence is not one transformers model and one tokenizer, in either
    order.
    """
    if not isinstance(model, tuple | list):
        return model
    models, tokenizers = list(filter(_is_model, model)), list(filter(_is_tokenizer, model))
    if not (len(model) == 2 and models and tokenizers):
        type_names = ", ".join(type(item).__name__ for item in model)
        raise UbenchError(f"expected a transformers (model, tokenizer), got ({type_names})")
    return ModelWithTokenizer(models[0], tokenizers[0])


def is_transformers_object(value: object) -> bool:
    """Return whether `value` is a transformers pipeline, model, tokenizer or processor.

    A peft model, a compiled model and a `ModelWithTokenizer` count too.
    """
    return (
        isinstance(value, ModelWithTokenizer)
        or _is_model(value)
        or _has_base_class(value, "Pipeline", "PreTrainedTokenizerBase", "ProcessorMixin")
    )


def open_transformers_object(source: Any, options: TargetOptions) -> Target:
    """Return a target with `options` for `source`, a `ModelWithTokenizer` or a pipeline.

    The pipeline must be transformers' own for text generation, text classification or zero-shot
    classification, not a subclass, and have a tokenizer. Anything else, such as a bare model,
    raises `UbenchError`.
    """
    from ubench_tasks.targets.local.classifier import ClassifierTarget, ZeroShotTarget
    from ubench_tasks.targets.local.in_memory import InMemoryTarget

    class_name = type(source).__name__
    if _is_model(source):
        raise UbenchError(f"{class_name} is a model without its tokenizer; {_PAIR_ADVICE}")
    if not (isinstance(source, ModelWithTokenizer) or _has_base_class(source, "Pipeline")):
        raise UbenchError(f"{class_name} is a tokenizer without its model; {_PAIR_ADVICE}")
    if source.tokenizer is None:
        raise UbenchError(f"{class_name} has no tokenizer; pass tokenizer= to pipeline()")
    # A subclass is not matched, as its own preprocessing and postprocessing would be skipped.
    match class_name:
        case "ModelWithTokenizer" | "TextGenerationPipeline":
            return InMemoryTarget(source, options)
        case "TextClassificationPipeline":
            return ClassifierTarget(source, options)
        case "ZeroShotClassificationPipeline":
            return ZeroShotTarget(source, options)
    supported = "text-generation, text-classification or zero-shot-classification"
    cause = f"{class_name} is not transformers' own {supported} pipeline"
    raise UbenchError(f"{cause}; give a function that calls it and returns the answer")
