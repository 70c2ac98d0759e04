"""Builds the vocabulary, and its initial embeddings from a multilingual sentence encoder.

Synonyms and translations get similar vectors, so that the network generalizes to wordings that no
training reply has.
"""

from collections.abc import Iterable

import numpy as np
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

from ubench_tasks.parsing.refusals.network import RESERVED_TOKENS

ENCODER_NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENGLISH_TOKENIZER_NAME = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_ENGLISH_TOKEN_ID = 16_000
"""The English tokenizer orders its words by frequency."""
_STANDARD_DEVIATION = 0.5


def build_vocabulary(training_tokens: Iterable[str]) -> list[str]:
    """Return the reserved tokens, and then `training_tokens` and common English words, sorted."""
    token_ids = AutoTokenizer.from_pretrained(ENGLISH_TOKENIZER_NAME).get_vocab()
    english_words = {
        word
        for word, token_id in token_ids.items()
        if word.isascii() and word.isalpha() and token_id < _MAX_ENGLISH_TOKEN_ID
    }
    return [*RESERVED_TOKENS, *sorted({*training_tokens, *english_words})]


def encode_words(words: list[str]) -> np.ndarray:
    """Return the sentence encoder's vector for each of `words`."""
    return SentenceTransformer(ENCODER_NAME, device="cpu").encode(words, batch_size=256)


def build_embeddings(vocabulary: list[str], dimension: int) -> np.ndarray:
    """Return a vector of size `dimension` for each item of `vocabulary`; zeros if it is reserved.

    The encoder's vectors are projected onto their principal components, which are partly whitened,
    and scaled to equal length.
    """
    vectors = encode_words(vocabulary[len(RESERVED_TOKENS) :])
    vectors -= vectors.mean(axis=0)
    _, singular_values, components = np.linalg.svd(vectors, full_matrices=False)
    vectors = vectors @ components[:dimension].T / np.sqrt(singular_values[:dimension])
    vectors *= _STANDARD_DEVIATION * dimension**0.5 / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.pad(vectors, ((len(RESERVED_TOKENS), 0), (0, 0))).astype(np.float32)
