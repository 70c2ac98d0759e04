"""Extracts the label or the choice that a reply gives as its answer."""

from ubench_tasks.parsing.extraction.choices import find_offered_labels
from ubench_tasks.parsing.extraction.final_answer import find_final_statement
from ubench_tasks.parsing.extraction.result import NO_ANSWER, Extraction, reject_candidates
from ubench_tasks.parsing.extraction.vocabulary import LabelVocabulary

_CANDIDATE_SEARCH_LENGTH = 400


def extract_label_answer(
    reply_text: str, vocabulary: LabelVocabulary, question: str = ""
) -> Extraction:
    """Return the normalized label that `reply_text` gives as its answer.

    A label outside `vocabulary` is returned only if it is marked or is the entire reply. If the
    labels are letters, the text of one of the options in `question` gives that option's letter.
    """
    if reply_text in vocabulary.labels:
        return Extraction(reply_text)
    final_value = find_final_statement(reply_text)
    if final_value and (label := final_value.lower()) in vocabulary.labels:
        return Extraction(label)
    if bare_label := vocabulary.find_bare_label(reply_text):
        return Extraction(bare_label)
    # Compiling the reader's patterns would slow down the start of every command.
    from ubench_tasks.parsing.extraction.label_reader import LabelReader

    if len(vocabulary.labels) == 1 and not vocabulary.is_closed:
        # As in a benchmark with one case, only the question can name the rivals of the label.
        (only_label,) = vocabulary.labels
        if offered_labels := find_offered_labels(question, only_label):
            vocabulary = LabelVocabulary(offered_labels, vocabulary.numeric_labels)
    extraction = LabelReader(vocabulary, question).extract_answer(reply_text)
    if extraction == NO_ANSWER:
        return reject_candidates(vocabulary.iter_mentions(reply_text[-_CANDIDATE_SEARCH_LENGTH:]))
    return extraction
