"""Detects paraphrases by the cosine similarity of sentence embeddings."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from ubench_tasks.checks.embeddings import DEFAULT_EMBEDDING_MODEL, embed_texts, load_encoder
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.parsing.words import count_words

_LOGGER = logging.getLogger(__name__)
_MIN_PARAPHRASE_SIMILARITY = 0.9
_MAX_TOKENS_PER_WORD = 2


class ParaphraseIndex:
    """The embeddings of known texts. Without the encoder, it logs a warning and detects nothing."""

    def __init__(self) -> None:
        """Create an empty index. The encoder is loaded on first use."""
        self._pending_texts: list[str] = []
        self._embeddings: np.ndarray | None = None
        self._has_encoder = True

    def add_text(self, text: str) -> None:
        """Add `text` to the index. It is embedded in the next call of `check_novelty`."""
        self._pending_texts.append(text)

    def check_novelty(self, texts: Sequence[str]) -> list[bool]:
        """Return for each of `texts` whether it paraphrases no indexed text and no earlier one.

        A paraphrase has an embedding cosine similarity of at least 0.9. Texts queued by `add_text`
        are embedded and indexed, but `texts` are not added. All count as new if the encoder is
        unavailable.
        """
        embeddings = self._embed_texts([*self._pending_texts, *texts]) if texts else None
        if embeddings is None:
            return [True] * len(texts)
        indexed_embeddings, query_embeddings = np.split(embeddings, [len(self._pending_texts)])
        if self._embeddings is not None:
            indexed_embeddings = np.vstack([self._embeddings, indexed_embeddings])
        self._embeddings = indexed_embeddings
        self._pending_texts = []
        index_similarities = (query_embeddings @ indexed_embeddings.T).max(axis=1, initial=0)
        batch_similarities = np.tril(query_embeddings @ query_embeddings.T, -1).max(axis=1)
        max_similarities = np.maximum(index_similarities, batch_similarities)
        return [bool(similarity < _MIN_PARAPHRASE_SIMILARITY) for similarity in max_similarities]

    def _embed_texts(self, texts: list[str]) -> np.ndarray | None:
        """Return a unit embedding of each of `texts`, or zeros for one in an unknown language.

        If the encoder cannot be loaded, warn once and return None.
        """
        if not self._has_encoder:
            return None
        try:
            encoder = load_encoder(DEFAULT_EMBEDDING_MODEL)
        except (ImportError, OSError, UbenchError) as error:
            message = "duplicates are detected by wording alone, because %s cannot be loaded (%s)"
            _LOGGER.warning(message, DEFAULT_EMBEDDING_MODEL, describe_exception(error))
            self._has_encoder = False
            return None
        language_mask = [[_is_supported_language(text, encoder.tokenizer)] for text in texts]
        return np.asarray(embed_texts(encoder, texts) * np.array(language_mask))


def _is_supported_language(text: str, tokenizer: Any) -> bool:
    """Return whether `tokenizer` splits `text` into no unknown token and at most 2 per word.

    Otherwise the encoder was probably not trained on the language, and its embeddings are
    unreliable.
    """
    subword_tokens = tokenizer.tokenize(text)
    if tokenizer.unk_token in subword_tokens:
        return False
    return len(subword_tokens) <= _MAX_TOKENS_PER_WORD * count_words(text)
