"""Loads a sentence-transformers model and embeds texts with it."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from sentence_transformers import SentenceTransformer

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@cache
def load_encoder(model_name: str) -> SentenceTransformer:
    """Return the embedding model `model_name`, a Hub id or a directory, loading it only once."""
    from sentence_transformers import SentenceTransformer

    from ubench_tasks.files.download_errors import explain_download_errors
    from ubench_tasks.targets.local.loader import disable_progress_bars

    with disable_progress_bars(), explain_download_errors("embedding model", model_name):
        encoder: SentenceTransformer = SentenceTransformer(model_name)
        return encoder


def embed_texts(encoder: SentenceTransformer, texts: list[str]) -> NDArray[np.float32]:
    """Return one unit vector for each of `texts`, so that a dot product is a cosine similarity."""
    embeddings: NDArray[np.float32] = encoder.encode(
        texts, normalize_embeddings=True, show_progress_bar=False
    )
    return embeddings
