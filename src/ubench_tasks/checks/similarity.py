"""Checks that measure the similarity of a reply to the expected text, from 0 to 1."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from pydantic import PrivateAttr

from ubench_tasks.checks.answer_fields import ObjectReading, choose_object_reading
from ubench_tasks.checks.base import Context
from ubench_tasks.checks.embeddings import DEFAULT_EMBEDDING_MODEL, embed_texts, load_encoder
from ubench_tasks.checks.numeric import NumericCheck
from ubench_tasks.checks.text import NO_ANSWER_REASON, get_expected_texts
from ubench_tasks.dependencies import require_full_install
from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.words import split_words
from ubench_tasks.records import Case, Score

_MAX_BLEU_SCORE = 100


class _SimilarityCheck(NumericCheck):
    """A check whose number is the reply's highest similarity to any expected text."""

    object_reading = "answer"

    def get_object_reading(self, case: Case) -> ObjectReading:
        """Return which part of a JSON reply to `case` is scored.

        That is "json", the entire object, if `case` expects JSON; otherwise "answer", its answer
        field.
        """
        return choose_object_reading(case.answer)

    def fault(self, case: Case) -> str | None:
        """Return an error message if `case` has no expected answer, or else None."""
        return None if get_expected_texts(case) else NO_ANSWER_REASON

    def compute_similarity(self, output_text: str, expected_text: str) -> float:
        """Return the similarity of `output_text` to `expected_text`. Subclasses implement this.

        The caller clips it to [0, 1].
        """
        raise NotImplementedError

    def measure_reply(self, context: Context) -> float | Score:
        """Return the highest similarity of the reply in `context` to an expected text, in [0, 1].

        An empty reply has similarity 0.
        """
        if not context.output:
            return 0.0
        similarities = (
            self.compute_similarity(context.output, expected_text)
            for expected_text in get_expected_texts(context.case)
        )
        return min(max(0.0, *similarities), 1.0)


class LevenshteinCheck(_SimilarityCheck):
    """One minus the edit distance divided by the length of the longer text."""

    serialized_name = "Levenshtein"

    def compute_similarity(self, output_text: str, expected_text: str) -> float:
        """Return the normalized Levenshtein similarity of `output_text` and `expected_text`.

        Markup and letter case are ignored.
        """
        from rapidfuzz.distance.Levenshtein import normalized_similarity

        return float(
            normalized_similarity(
                normalize_rich_text(output_text), normalize_rich_text(expected_text)
            )
        )


class BleuCheck(_SimilarityCheck):
    """Sentence-level BLEU from sacreBLEU, scaled to lie between 0 and 1."""

    serialized_name = "Bleu"

    def load_resources(self, directory: Path, source_location: str) -> list[Path]:
        """Raise `UbenchError` unless sacreBLEU is installed. Return no files."""
        require_full_install("sacrebleu")
        return []

    def compute_similarity(self, output_text: str, expected_text: str) -> float:
        """Return the sentence BLEU of `output_text` against `expected_text`, from 0 to 1.

        Markup and letter case are ignored.
        """
        from sacrebleu import sentence_bleu

        hypothesis = " ".join(split_words(normalize_rich_text(output_text), keep_punctuation=True))
        reference = " ".join(split_words(normalize_rich_text(expected_text), keep_punctuation=True))
        bleu = sentence_bleu(hypothesis, [reference], tokenize="none")
        return float(bleu.score) / _MAX_BLEU_SCORE


class RougeCheck(_SimilarityCheck):
    """The ROUGE F-measure."""

    serialized_name = "Rouge"
    kind: Literal["rougeL", "rouge1", "rouge2"] = "rougeL"

    shorthand = "kind"

    def compute_similarity(self, output_text: str, expected_text: str) -> float:
        """Return the ROUGE F-measure of `output_text` against `expected_text`.

        The option `kind` selects ROUGE-L, ROUGE-1 or ROUGE-2. Markup, punctuation and letter case
        are ignored.
        """
        # The result equals that of rouge-score, which takes seconds for a long reply.
        from rapidfuzz.distance import LCSseq

        output_ngrams: Sequence[Hashable] = split_words(
            normalize_rich_text(output_text), keep_punctuation=False
        )
        expected_ngrams: Sequence[Hashable] = split_words(
            normalize_rich_text(expected_text), keep_punctuation=False
        )
        if self.kind == "rouge2" and len(expected_ngrams) > 1:  # One word has no bigram.
            output_ngrams = list(pairwise(output_ngrams))
            expected_ngrams = list(pairwise(expected_ngrams))
        if self.kind == "rougeL":
            match_count = LCSseq.similarity(output_ngrams, expected_ngrams)
        else:
            match_count = (Counter(output_ngrams) & Counter(expected_ngrams)).total()
        if not match_count:
            return 0.0
        return 2 * match_count / (len(output_ngrams) + len(expected_ngrams))


class EmbeddingSimilarityCheck(_SimilarityCheck):
    """The cosine similarity of the two texts' embeddings, or 0 if that is negative."""

    serialized_name = "Similarity"
    model: str = DEFAULT_EMBEDDING_MODEL
    _directory: Path = PrivateAttr(default=Path())
    _embeddings_by_text: dict[str, Any] = PrivateAttr(default_factory=dict)

    shorthand = "model"

    def load_resources(self, directory: Path, source_location: str) -> list[Path]:
        """Store `directory`, against which a local embedding model's path is resolved; return [].

        Raise `UbenchError` unless sentence-transformers is installed.
        """
        require_full_install("sentence_transformers")
        self._directory = directory
        return []

    def score_all(self, contexts: Sequence[Context]) -> list[Score]:
        """Embed all replies and expected texts of `contexts` in one batch, then score each.

        If the model cannot be loaded or run, every score is an error.
        """
        if not contexts:
            return []
        texts = {text for context in contexts for text in _list_compared_texts(context)}
        try:
            self._store_embeddings(list(texts))
        except UbenchError as error:
            return [Score(None, str(error))] * len(contexts)
        except Exception as error:
            reason = f"cannot embed with {self.model}: {describe_exception(error)}"
            return [Score(None, reason)] * len(contexts)
        return super().score_all(contexts)

    def _store_embeddings(self, texts: list[str]) -> None:
        """Replace the stored embeddings with those of `texts`, computed in one batch.

        A text that exceeds the model's maximum length is omitted.
        """
        model_directory = self._directory / self.model
        encoder = load_encoder(str(model_directory) if model_directory.is_dir() else self.model)
        token_ids_by_text = encoder.tokenizer(texts, verbose=False).input_ids
        fitting_texts = [
            text
            for text, token_ids in zip(texts, token_ids_by_text, strict=True)
            if len(token_ids) <= encoder.max_seq_length
        ]
        embeddings = embed_texts(encoder, fitting_texts)
        self._embeddings_by_text = dict(zip(fitting_texts, embeddings, strict=True))

    def measure_reply(self, context: Context) -> float | Score:
        """Return the highest cosine similarity of the reply in `context` to an expected text.

        A negative value becomes 0. Return an error score if a text was too long to embed.
        """
        if all(text in self._embeddings_by_text for text in _list_compared_texts(context)):
            return super().measure_reply(context)
        return Score(None, f"a text is longer than {self.model} can read; name another model")

    def compute_similarity(self, output_text: str, expected_text: str) -> float:
        """Return the cosine of the stored embeddings of `output_text` and `expected_text`."""
        embeddings = self._embeddings_by_text
        return float(embeddings[output_text] @ embeddings[expected_text])


def _list_compared_texts(context: Context) -> list[str]:
    """Return the reply and the expected texts of `context`."""
    return [context.output, *get_expected_texts(context.case)]
