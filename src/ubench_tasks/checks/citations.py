"""The check that a reply cites a source."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

from ubench_tasks.checks.base import PASSED, Check, Context
from ubench_tasks.files.validation import NonBlankTextList
from ubench_tasks.parsing.citations import find_citation_markers, iter_citation_markers
from ubench_tasks.parsing.normalization import normalize_characters, normalize_text
from ubench_tasks.parsing.source_references import SOURCE_KEYWORD, SourceReference
from ubench_tasks.parsing.words import contains_phrase, split_words
from ubench_tasks.records import Score

_NO_CITATION = Score(False, "it cites no source")
_URL_OR_DOI = re.compile(r"https?://[^\s<>()\[\]\"']*[\w/]|\b10\.\d{4,9}/[^\s<>\"]*\w")
_DOI_PREFIX = re.compile(r"10\.\d{4,9}/")
_DIGIT_OR_NON_ASCII = re.compile(r"[0-9\x80-\U0010ffff]")
_URL_DECORATION = re.compile(r"^https?://(?:(?:dx\.)?doi\.org/|www\.)?|[?&]utm_\w+=[^&#]*|#.*")
_SOURCE_LABEL = re.compile(
    rf"\[\^?(\d{{1,3}})\]|\b(?:{SOURCE_KEYWORD}|(?i:id|index)(?=[\"'=])|(?im:^id))"
    r"[\"'\[ _:=#>-]{0,4}(\d{1,3})\b"
)
"""Gives a passage its number, as "[1]", "Document 1" and `index="1"` do."""
_LISTED_SOURCE_LABEL = re.compile(rf"(?m)^[ \t#*>-]*+(?:<(?:\w+ )?)?(?:{_SOURCE_LABEL.pattern})")
_PROSE_REFERENCE = re.compile(r"(?:to|in|[Pp]er|See|see) (?:Document|Source|Passage) (\d{1,3})\b")
"""Cites without a marker, as in "according to Document 2"."""
_LEADING_NUMBER = re.compile(r"\s*(\d{1,3})(?:[.):]\s|\n)")


def _find_urls(text: str) -> list[str]:
    """Return the URLs and DOIs in `text`."""
    if "/" not in text:
        return []
    text = normalize_characters(text)
    return _URL_OR_DOI.findall(text) if "://" in text or _DOI_PREFIX.search(text) else []


def _normalize_url(url: str) -> str:
    """Return `url` without its scheme, "www.", tracking parameters, fragment and final slash."""
    return _URL_DECORATION.sub("", url).removesuffix("/")


def _join_words(text: str) -> str:
    """Return the normalized words of `text`, without punctuation, each between spaces."""
    return f" {' '.join(split_words(normalize_text(text), keep_punctuation=False))} "


@lru_cache(maxsize=1024)
def _find_labels(text: str, label_pattern: re.Pattern[str] = _SOURCE_LABEL) -> frozenset[int]:
    """Return the numbers with which `text` labels sources, by the matches of `label_pattern`."""
    matches = label_pattern.finditer(normalize_characters(text))
    return frozenset(int(match[1] or match[2]) for match in matches)


def _find_prose_references(text: str) -> list[SourceReference]:
    """Return the sources that `text` cites in words, as in "according to Document 2"."""
    if not ("Document " in text or "Source " in text or "Passage " in text):
        return []
    return [SourceReference(int(number)) for number in _PROSE_REFERENCE.findall(text)]


class _SourceIndex:
    """The sources that a model was given: its prompt, the retrieved passages and tool results."""

    def __init__(self, context: Context) -> None:
        """Index the prompt and passages of `context`. Each part is computed on first use."""
        self._context = context

    @cached_property
    def _texts(self) -> Sequence[str]:
        """The messages of the prompt, and the passages."""
        return list(map(normalize_characters, self._context.source_texts))

    @cached_property
    def _urls(self) -> set[str]:
        """The normalized URLs and DOIs of the sources."""
        return {_normalize_url(url) for text in self._texts for url in _find_urls(text)}

    @cached_property
    def _passage_labels(self) -> set[int]:
        """The numbers that the passages have in their own text."""
        passages = self._context.passages
        leading_numbers = filter(None, map(_LEADING_NUMBER.match, passages))
        return {int(match[1]) for match in leading_numbers}.union(*map(_find_labels, passages))

    @cached_property
    def _prompt_labels(self) -> set[int]:
        """The numbers that the prompt gives to sources, in labels or citation markers.

        If there are passages, only a label that starts a line counts: "Cite as [3]" is no source.
        """
        text = "\n".join(self._texts)
        if not _DIGIT_OR_NON_ASCII.search(text):  # A superscript is a number too.
            return set()
        if self._context.passages:
            return set(_find_labels(text, _LISTED_SOURCE_LABEL))
        markers = find_citation_markers(text)
        numbers = (reference.number for marker in markers for reference in marker.references)
        return {number for number in numbers if number is not None}.union(_find_labels(text))

    @cached_property
    def _paragraphs(self) -> list[str]:
        """The words of each passage, and of each paragraph of the prompt."""
        paragraphs = (paragraph for text in self._texts for paragraph in text.split("\n\n"))
        return list(map(_join_words, dict.fromkeys([*self._context.passages, *paragraphs])))

    def has_url(self, url: str) -> bool:
        """Return whether the URL or DOI `url` is among the sources."""
        return _normalize_url(url) in self._urls

    def has_reference(self, reference: SourceReference) -> bool:
        """Return whether `reference` identifies one of the sources.

        Its terms must all be in one passage or paragraph. Its number must be a label; passages
        without labels are numbered by their position.
        """
        if reference.number is None:
            terms = list(map(_join_words, reference.terms))
            return any(all(term in paragraph for term in terms) for paragraph in self._paragraphs)
        passage_count = len(self._context.passages)
        if reference.is_zero_based and passage_count:
            return reference.number < passage_count
        if reference.number in self._passage_labels:
            return True
        if not self._passage_labels and 1 <= reference.number <= passage_count:
            return True
        return reference.number in self._prompt_labels


def _list_references(text: str) -> list[SourceReference]:
    """Return the distinct references of the citations in `text`, in order."""
    references = [
        reference for marker in find_citation_markers(text) for reference in marker.references
    ]
    return list(dict.fromkeys([*references, *_find_prose_references(text)]))


def _has_citation(context: Context) -> bool:
    """Return whether the reply in `context` has a URL, a DOI or a citation marker.

    A marker that could be something else, such as an index, must identify a source of the prompt.
    """
    if _find_urls(context.output):
        return True
    ambiguous_references: set[SourceReference] = set()
    for marker in iter_citation_markers(context.output):
        if marker.references and not marker.is_ambiguous:
            return True
        ambiguous_references.update(marker.references)
    ambiguous_references.update(_find_prose_references(context.output))
    return bool(ambiguous_references) and any(
        map(_SourceIndex(context).has_reference, ambiguous_references)
    )


def _score_against_prompt(context: Context) -> Score:
    """Pass if the reply in `context` has citations, and each identifies a source of the prompt."""
    urls, references = _find_urls(context.output), _list_references(context.output)
    if not (urls or references):
        return _NO_CITATION
    source_index = _SourceIndex(context)
    invented_citations = [url for url in urls if not source_index.has_url(url)] or [
        str(reference) for reference in references if not source_index.has_reference(reference)
    ]
    if invented_citations:
        return Score(False, f"it cites {invented_citations[0]}, which is not in the prompt")
    return PASSED


def _is_source_cited(context: Context, source: str) -> bool:
    """Return whether the reply in `context` names `source`, or has it as a marker in any style.

    Thus "[1-3]" and "[doc2]" both cite the source "[2]".
    """
    normalized_source = normalize_text(source)
    if label_match := _SOURCE_LABEL.fullmatch(normalized_source):
        source_number = int(label_match[1] or label_match[2])
        if any(reference.number == source_number for reference in _list_references(context.output)):
            return True
        if label_match[1]:  # The same brackets may be an index.
            return False
    output_forms = (context.normalized_output, normalize_text(context.output))
    return any(contains_phrase(output_form, normalized_source) for output_form in output_forms)


class CitationCheck(Check):
    """Passes if the reply names one of `sources`, or by default any URL, DOI or marker like [1]."""

    serialized_name = "Cites"
    sources: NonBlankTextList | None = None
    from_prompt: bool = False

    shorthand = "sources"
    object_reading = "answer"

    def score(self, context: Context) -> Score:
        """Pass if the reply in `context` names one of the option `sources`, or else any citation.

        A citation is a URL, a DOI or a marker such as [1]. With the option `from_prompt`, one that
        identifies no source in the prompt or the retrieved passages fails.
        """
        if self.from_prompt:
            prompt_score = _score_against_prompt(context)
            if not self.sources or prompt_score not in (PASSED, _NO_CITATION):
                return prompt_score
        elif not self.sources:
            return PASSED if _has_citation(context) else _NO_CITATION
        if any(_is_source_cited(context, source) for source in self.sources):
            return PASSED
        return Score(False, "it cites no listed source")
