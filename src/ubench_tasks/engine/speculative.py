"""N-gram speculative decoding: proposes draft tokens from earlier outputs and by prompt lookup.

A draft only lets the model verify several tokens in one forward pass. The model chooses each token.
"""

from ubench_tasks.engine.request import TokenIds

_CONTEXT_LENGTHS = (24, 6, 3)
"""The n-gram lengths under which the next tokens of earlier outputs are counted."""
_LOOKUP_LENGTHS = (12, 6, 3, 2, 1)
"""The n-gram lengths that are searched for in a sequence's own tokens."""
_LOOKUP_THRESHOLD = 0.5
"""Prompt lookup is tried if earlier outputs predict no token with this probability."""
_SMOOTHING = 3
_MAX_CACHED_CONTEXTS = 200_000
_MAX_DRAFT_TOKENS = 48


def to_token_string(token_ids: TokenIds) -> str:
    """Encode `token_ids` as one character each, so that string search can find n-grams."""
    return "".join(map(chr, token_ids))


class NgramProposer:
    """Proposes draft tokens, and estimates their acceptance rates from the tokens generated."""

    def __init__(self, eos_token_ids: frozenset[int]) -> None:
        """Start with no n-gram statistics. A draft ends before any of `eos_token_ids`."""
        self._eos_token_ids = eos_token_ids
        self._next_token_counts: dict[str, dict[str, int]] = {}
        # The correct and total predictions of prompt lookup by n-gram length, with a prior.
        self._lookup_hits = {length: length / (length + _SMOOTHING) for length in _LOOKUP_LENGTHS}
        self._lookup_attempts = dict.fromkeys(_LOOKUP_LENGTHS, 1.0)

    def record_token(self, token_string: str, token_id: int) -> None:
        """Update the n-gram statistics with the `token_id` generated after `token_string`.

        `token_string` is the preceding tokens, encoded as one character each.
        """
        token = chr(token_id)
        if len(self._next_token_counts) > _MAX_CACHED_CONTEXTS:
            self._next_token_counts.clear()
        _, probability = self._predict_from_outputs(token_string)
        if probability < _LOOKUP_THRESHOLD and (lookup := _find_ngram_match(token_string)):
            lookup_token, ngram_length = lookup
            self._lookup_hits[ngram_length] += lookup_token == token
            self._lookup_attempts[ngram_length] += 1
        for context_length in _CONTEXT_LENGTHS:
            token_counts = self._next_token_counts.setdefault(token_string[-context_length:], {})
            token_counts[token] = token_counts.get(token, 0) + 1

    def propose_draft(
        self, token_string: str, max_tokens: int, min_probability: float
    ) -> list[int]:
        """Return up to `max_tokens` draft tokens that may follow `token_string`.

        `token_string` is the preceding tokens, encoded as one character each. The draft has no EOS
        token, and the estimated probability that all of it is accepted exceeds `min_probability`.
        """
        draft_token_ids: list[int] = []
        draft_probability = 1.0
        while len(draft_token_ids) < min(max_tokens, _MAX_DRAFT_TOKENS):
            token, probability = self._predict_from_outputs(token_string)
            if probability < _LOOKUP_THRESHOLD and (lookup := _find_ngram_match(token_string)):
                lookup_token, ngram_length = lookup
                hit_rate = self._lookup_hits[ngram_length] / self._lookup_attempts[ngram_length]
                if hit_rate > probability:
                    token = lookup_token
                    probability = hit_rate
            draft_probability *= probability
            if draft_probability <= min_probability or ord(token) in self._eos_token_ids:
                break
            draft_token_ids.append(ord(token))
            token_string += token
        return draft_token_ids

    def _predict_from_outputs(self, token_string: str) -> tuple[str, float]:
        """Predict the token after `token_string` from earlier outputs, with its probability.

        Tokens are encoded as one character each. Return `("", 0.0)` if no suffix has been seen.
        """
        best_token = ""
        best_probability = 0.0
        for context_length in _CONTEXT_LENGTHS:
            if token_counts := self._next_token_counts.get(token_string[-context_length:]):
                token = max(token_counts, key=token_counts.__getitem__)
                smoothed_total = sum(token_counts.values()) + _SMOOTHING / context_length
                probability = token_counts[token] / smoothed_total
                if probability > best_probability:
                    best_token = token
                    best_probability = probability
        return best_token, best_probability


def _find_ngram_match(token_string: str) -> tuple[str, int] | None:
    """Find the longest suffix of `token_string` that also occurs earlier in it.

    Each character is a token, and only suffixes of 12, 6, 3, 2 and 1 are tried. Return the token
    after the latest such occurrence and the length of the suffix, or None.
    """
    for ngram_length in _LOOKUP_LENGTHS:
        match_start = token_string.rfind(token_string[-ngram_length:], 0, -1)
        if match_start >= 0:
            return token_string[match_start + ngram_length], ngram_length
    return None
