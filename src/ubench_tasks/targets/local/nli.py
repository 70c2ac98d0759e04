"""A natural language inference (NLI) model, as a cheap judge of entailment between two texts."""

from collections.abc import Iterator, Sequence
from copy import replace
from itertools import batched
from math import exp

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.sentences import split_windows
from ubench_tasks.records import Reply, Request
from ubench_tasks.targets.local.pretrained import LocalTarget

_BATCH_SIZE = 16
_WINDOW_LENGTHS = (1000, 500, 250, 125)
"""Premise lengths in characters. NLI models are trained on short premises and fail on long ones."""

type _TextPair = tuple[str, str]
"""A premise and a hypothesis."""


class NliTarget(LocalTarget):
    """Judges entailment. Two texts are equivalent to the degree that each entails the other."""

    capabilities = replace(LocalTarget.capabilities, is_nli_model=True)
    accepts = ("weights",)

    def __init__(self, name: str, options: TargetOptions) -> None:
        """Locate the NLI model `name`, a directory or hub id, to load later with `options`."""
        super().__init__(name, options)
        self.name = f"nli:{name}"

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        """Yield the index and the entailment verdict of each of `requests`, shortest first.

        Texts over the model's token limit give an error reply. Raise `UbenchError` if a request has
        no `nli_pair` (premise and hypothesis).
        """
        if not all(request.nli_pair for request in requests):
            raise UbenchError(f"{self.name} can only be the judge of `meaning` and `grounded`")
        self.load()
        position_count = self._model.config.max_position_embeddings
        max_tokens = min(self._tokenizer.model_max_length, position_count)
        pending_requests = []
        for index, request in enumerate(requests):
            text_pairs = self._build_pairs(request, max_tokens)
            token_count = max(map(self._count_tokens, text_pairs))
            if token_count > max_tokens:
                message = f"the texts have {token_count:,} tokens, over {max_tokens:,}"
                yield index, Reply(error=message)
            else:
                pending_requests.append((token_count, text_pairs, index))
        pending_requests.sort()  # pairs of similar length need less padding
        all_pairs = (text_pair for _, text_pairs, _ in pending_requests for text_pair in text_pairs)
        logprob_rows = (
            logprobs
            for pair_batch in batched(all_pairs, _BATCH_SIZE, strict=False)
            for logprobs in self._compute_logprobs(pair_batch)
        )
        for _, text_pairs, index in pending_requests:
            yield index, _build_verdict(requests[index], [next(logprob_rows) for _ in text_pairs])

    def _build_pairs(self, request: Request, max_tokens: int) -> list[_TextPair]:
        """Return the (premise, hypothesis) pairs to classify for the two texts of `request`.

        For equivalence, they are both orders of the texts. For one-way entailment, the premise is
        split into windows, each paired with the hypothesis. Windows shrink to fit `max_tokens`, but
        at the minimum size may still exceed it.
        """
        premise, hypothesis = request.nli_pair
        if not request.is_one_way:
            return [(premise, hypothesis), (hypothesis, premise)]
        for window_length in _WINDOW_LENGTHS:
            text_pairs = [(window, hypothesis) for window in split_windows(premise, window_length)]
            if max(map(self._count_tokens, text_pairs)) <= max_tokens:
                break
        return text_pairs

    def _count_tokens(self, text_pair: _TextPair) -> int:
        """Return the untruncated token count of the premise and hypothesis in `text_pair`."""
        return len(self._tokenizer(*text_pair, verbose=False, split_special_tokens=True).input_ids)

    def _compute_logprobs(self, text_pairs: Sequence[_TextPair]) -> list[list[float]]:
        """Return the log-probability of each class, entailment first, for each of `text_pairs`.

        Each pair is a premise and a hypothesis. Raise `UbenchError` if the model has no class
        `entailment`.
        """
        from ubench_tasks.engine.kernels import LinearKernels

        class_ids = {name.lower(): index for index, name in self._model.config.id2label.items()}
        if "entailment" not in class_ids:
            raise UbenchError(f"{self.name} is not an NLI model: it has no label `entailment`")
        model_inputs = self._tokenizer(
            [premise for premise, _ in text_pairs],
            [hypothesis for _, hypothesis in text_pairs],
            padding=True,
            split_special_tokens=True,
            return_tensors="pt",
        )
        with LinearKernels(self._model).use_inference_mode():
            logits = self._model(**model_inputs.to(self._model.device)).logits.float()
        entailment_id = class_ids["entailment"]
        class_order = sorted(class_ids.values(), key=lambda class_id: class_id != entailment_id)
        logprob_rows: list[list[float]] = logits.log_softmax(-1)[:, class_order].tolist()
        return logprob_rows


def _build_verdict(request: Request, logprob_rows: list[list[float]]) -> Reply:
    """Return a reply with the first choice of `request` if entailment is at least 50% probable.

    Otherwise it has the second choice. Each of `logprob_rows` has the class log-probabilities of
    one text pair, entailment first. A one-way request uses the most probable row, and equivalence
    the least. The reply includes the probabilities.
    """
    if request.is_one_way:
        logprob_rows = [max(logprob_rows)]
    probability = exp(min(logprob_rows)[0])
    return Reply(
        request.choices[1 if probability < 0.5 else 0],
        choice_probabilities=(probability, 1 - probability),
        nli_logprobs=tuple(logprob for logprobs in logprob_rows for logprob in logprobs),
    )
