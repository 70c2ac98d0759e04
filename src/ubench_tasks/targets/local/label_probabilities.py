"""Computes the probability of each label at the position in a reply where the label belongs."""

import re
from collections.abc import Iterator, Sequence
from math import exp, fsum
from typing import TYPE_CHECKING, Any, NamedTuple

from ubench_tasks.records import Request

if TYPE_CHECKING:
    from ubench_tasks.engine import Engine


class LabelQuery(NamedTuple):
    """A request whose `labels` are to be scored, with the tokens before its answer."""

    request: Request
    prompt_token_ids: Sequence[int]
    reply_text: str
    """The generated answer, or "" if none was generated."""


class _LabelSpelling(NamedTuple):
    """One way to write `label`: its tokens after the prefix that all spellings share."""

    label: str
    token_ids: tuple[int, ...]


def compute_label_probabilities(
    engine: Engine, tokenizer: Any, queries: Sequence[LabelQuery]
) -> Iterator[dict[str, float] | None]:
    """Yield, for each of `queries`, the model's probability of each of its candidate labels.

    `engine` scores each label as a continuation of the prompt, at the label's position in the
    reply. The probabilities are normalized to sum to 1. Yield None for a query if scoring any of
    its labels fails.
    """
    from ubench_tasks.engine import GenerationRequest

    scoring_requests = []
    spellings_by_query = []
    for query in queries:
        prefix_ids, spellings = _tokenize_labels(tokenizer, query)
        spellings_by_query.append(spellings)
        context_ids = [*query.prompt_token_ids, *prefix_ids]
        scoring_requests += [
            GenerationRequest(context_ids, len(token_ids), continuation_token_ids=token_ids)
            for _, token_ids in spellings
        ]
    completions_by_index = dict(engine.generate(scoring_requests))
    start_index = 0
    for spellings in spellings_by_query:
        end_index = start_index + len(spellings)
        completions = [completions_by_index[index] for index in range(start_index, end_index)]
        start_index = end_index
        if any(completion.error for completion in completions):
            yield None
        else:
            yield _normalize_logprobs(spellings, [completion.logprob for completion in completions])


def _tokenize_labels(tokenizer: Any, query: LabelQuery) -> tuple[list[int], list[_LabelSpelling]]:
    """Tokenize each candidate label of `query` after the reply text that would precede it.

    Return the token ids that all share, and (label, remaining token ids) pairs. In a plain-text
    reply, each label also has a capitalized spelling.
    """
    request = query.request
    labels_by_text = {label: label for label in request.labels}
    if not request.label_key:  # in plain text, a model may capitalize the label
        capitalized_labels = {label[0].upper() + label[1:]: label for label in labels_by_text}
        labels_by_text = capitalized_labels | labels_by_text
    prefix_text = _get_label_prefix(query.reply_text, request.label_key)
    texts = [prefix_text + label_text for label_text in labels_by_text]
    token_rows = tokenizer(texts, add_special_tokens=False)["input_ids"]
    prefix_length = _count_shared_tokens([token_ids[:-1] for token_ids in token_rows])
    spellings = [
        _LabelSpelling(label, tuple(token_ids[prefix_length:]))
        for label, token_ids in zip(labels_by_text.values(), token_rows, strict=True)
    ]
    return token_rows[0][:prefix_length], spellings


def _count_shared_tokens(token_rows: Sequence[Sequence[int]]) -> int:
    """Return the length of the prefix that all of `token_rows` share."""
    prefix_length = 0
    for column in zip(*token_rows, strict=False):
        if len(set(column)) > 1:
            break
        prefix_length += 1
    return prefix_length


def _get_label_prefix(reply_text: str, label_key: str) -> str:
    """Return the text that precedes the label in `reply_text`, or would if it had one.

    `label_key` is the label's key in a JSON reply, and the result then ends where that key's value
    starts. If it is "", the reply is plain text, and the result is its leading whitespace.
    """
    leading_whitespace = reply_text.removesuffix(reply_text.lstrip()) if reply_text.strip() else ""
    if not label_key:
        return leading_whitespace
    key_match = re.search(rf'"{re.escape(label_key)}"\s*:\s*"?', reply_text, re.IGNORECASE)
    if key_match:
        return reply_text[: key_match.end()]
    return f'{leading_whitespace}{{"{label_key}": "'


def _normalize_logprobs(
    spellings: Sequence[_LabelSpelling], logprobs: Sequence[float]
) -> dict[str, float]:
    """Return each label's probability, summed over its tokenized `spellings` and normalized.

    `logprobs` has one log-probability per spelling. If one spelling is a token prefix of another,
    the longer one's probability is subtracted from it.
    """
    max_logprob = max(logprobs)
    weights = {
        spelling.token_ids: exp(logprob - max_logprob)
        for spelling, logprob in zip(spellings, logprobs, strict=True)
    }
    # `refund` is a prefix of `refund_denied`, so the weight of the latter is subtracted from it.
    for token_ids in sorted(weights, key=len, reverse=True):
        for prefix_length in range(1, len(token_ids)):
            prefix_ids = token_ids[:prefix_length]
            if prefix_ids in weights:
                weights[prefix_ids] = max(weights[prefix_ids] - weights[token_ids], 0)
    total_weight = fsum(weights.values())
    probabilities = {spelling.label: 0.0 for spelling in spellings}
    for label, token_ids in set(spellings):
        probabilities[label] += weights[token_ids] / total_weight
    return probabilities
