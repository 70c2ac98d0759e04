"""A generative model that the user has in memory, in a pipeline or with its tokenizer."""

from collections.abc import Iterator, Sequence
from copy import replace
from typing import Any

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.records import Reply, Request
from ubench_tasks.targets.local.engine_target import EngineTarget
from ubench_tasks.targets.local.reasoning import ReasoningOptions

_OUTPUT_OPTIONS = {"pad_token_id", "return_type", "clean_up_tokenization_spaces"}
"""Options of a text-generation pipeline that do not change what the model generates."""


class InMemoryTarget(EngineTarget):
    """A generative model that belongs to the user. It is neither changed nor cached."""

    accepts = ("reasoning",)

    def __init__(self, source: Any, options: TargetOptions) -> None:
        """Wrap `source`, a transformers text-generation pipeline or a `ModelWithTokenizer`.

        `options` sets the reasoning effort and budget. The pipeline's own generation options are
        ignored. Raise `UbenchError` if the model cannot generate text.
        """
        model = getattr(source.model, "_orig_mod", source.model)  # unwraps torch.compile
        if not model.can_generate():
            advice = "for a classifier, give a text-classification pipeline"
            raise UbenchError(f"{type(model).__name__} cannot generate text; {advice}")
        reasoning = ReasoningOptions(options.get("reasoning"), options.get("reasoning_tokens"))
        name = f"memory:{model.name_or_path or type(model).__name__}"
        super().__init__(model, source.tokenizer, name, reasoning=reasoning)
        self._notes = _describe_ignored_options(source)

    def count_prompt_tokens(self, requests: Sequence[Request]) -> int:
        """Return the total number of tokens in the rendered prompts of `requests`."""
        return sum(len(token_ids) for token_ids, _ in self.tokenize_prompts(requests))

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Decode `requests` greedily, and yield each index and reply.

        If the user's pipeline has its own generation options, each reply gets a note that they were
        ignored.
        """
        for index, reply in super().generate(requests):
            yield index, replace(reply, notes=(*reply.notes, *self._notes))


def _describe_ignored_options(pipeline: Any) -> tuple[str, ...]:
    """Return a 1-tuple with a note that the generation options set on `pipeline` are ignored.

    Options that only format the output do not count. Return `()` if no other is set.
    """
    groups = ("_generate_kwargs", "_preprocess_params", "_forward_params")
    option_names = {name for group in groups for name in getattr(pipeline, group, {})}
    if not (ignored_names := sorted(option_names - _OUTPUT_OPTIONS)):
        return ()
    return (
        "the pipeline's model is decoded greedily within the benchmark's limits, without the "
        f"pipeline's own {', '.join(ignored_names)}; to apply those, give a function that calls it",
    )
