"""A transformers classification pipeline as a target: it replies with the most probable label."""

from collections.abc import Iterator, Sequence
from math import fsum, inf
from time import perf_counter
from typing import Any

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.parsing.normalization import normalize_text
from ubench_tasks.records import Reply, Request, as_text
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.targets.base import Target


class ClassifierTarget(Target):
    """A text-classification pipeline. It gets only the question, and no reply is reused."""

    capabilities = TargetCapabilities(
        system_prompt=False,
        probabilities=True,
        scores_labels_without_reply=True,
        accepts_messages=False,
        is_stateful=True,
        is_deterministic=True,
    )

    def __init__(self, pipeline: Any, options: TargetOptions) -> None:
        """Wrap the transformers `pipeline` and find its input limit. `options` is unused."""
        model = pipeline.model
        self.name = f"memory:{model.name_or_path or type(model).__name__}"
        self._pipeline = pipeline
        position_count = getattr(model.config, "max_position_embeddings", None) or inf
        self._max_tokens = min(pipeline.tokenizer.model_max_length, position_count)

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Yield the index and the predicted label of each of `requests`."""
        from ubench_tasks.engine.model_support import use_eval_mode

        with use_eval_mode(self._pipeline.model):
            for index, request in enumerate(requests):
                yield index, self._classify_request(request)

    def _classify_request(self, request: Request) -> Reply:
        """Return a JSON reply with the most probable label for `request` as `label` and `answer`.

        It includes the probabilities of the request's `labels`. An input over the model's token
        limit, or an exception in the pipeline, gives an error reply.
        """
        start_time = perf_counter()
        token_count = self._count_tokens(request)
        if token_count > self._max_tokens:
            limit = f"the model takes {self._max_tokens:,}"
            return Reply(error=f"the prompt has {token_count:,} tokens; {limit}")
        try:
            scores = self._score_labels(request)
        except Exception as error:
            return Reply(error=describe_exception(error))
        label = max(scores, key=scores.__getitem__)
        return Reply(
            # Label checks read `label`, and checks that compare with a text read `answer`.
            as_text({"label": label, "answer": label}),
            is_structured=True,
            prompt_tokens=token_count,
            seconds=perf_counter() - start_time,
            label_probabilities=_normalize_scores(scores, request.labels),
        )

    def _count_tokens(self, request: Request) -> int:
        """Return the input length of `request`, after any truncation that the user set."""
        tokenizer_options = {"verbose": False, **self._pipeline._preprocess_params}
        return len(self._pipeline.tokenizer(request.question, **tokenizer_options).input_ids)

    def _score_labels(self, request: Request) -> dict[str, float]:
        """Return the pipeline's score of each of its labels for `request`."""
        [predictions] = self._pipeline([request.question], top_k=None)
        return {prediction["label"]: prediction["score"] for prediction in predictions}


class ZeroShotTarget(ClassifierTarget):
    """A zero-shot-classification pipeline, which chooses among its own `candidate_labels`."""

    def __init__(self, pipeline: Any, options: TargetOptions) -> None:
        """Wrap the zero-shot `pipeline`; raise `UbenchError` if it has no `candidate_labels`."""
        super().__init__(pipeline, options)
        settings = pipeline._preprocess_params
        if not settings.get("candidate_labels"):
            advice = "pass candidate_labels=[...] to pipeline()"
            raise UbenchError(f"the zero-shot pipeline has no labels to choose from; {advice}")
        template = settings.get("hypothesis_template", "This example is {}.")
        self._hypotheses = [template.format(label) for label in settings["candidate_labels"]]

    def _count_tokens(self, request: Request) -> int:
        """Return the token count of the question of `request` with the longest label hypothesis.

        The count is without truncation, which the pipeline would apply silently.
        """
        premises = [request.question] * len(self._hypotheses)
        encoding = self._pipeline.tokenizer(premises, self._hypotheses, verbose=False)
        return max(map(len, encoding.input_ids))

    def _score_labels(self, request: Request) -> dict[str, float]:
        """Return the pipeline's score of each candidate label for `request`."""
        prediction = self._pipeline(request.question)
        return dict(zip(prediction["labels"], prediction["scores"], strict=True))


def _normalize_scores(scores: dict[str, float], labels: Sequence[str]) -> dict[str, float] | None:
    """Return the `scores` of `labels`, rescaled to sum to 1, or None if they sum to 0.

    Labels are matched after text normalization, and one without a score gets 0.
    """
    normalized_scores = {normalize_text(label): score for label, score in scores.items()}
    label_scores = {label: normalized_scores.get(normalize_text(label), 0.0) for label in labels}
    total_score = fsum(label_scores.values())
    return (
        {label: score / total_score for label, score in label_scores.items()}
        if total_score > 0
        else None
    )
