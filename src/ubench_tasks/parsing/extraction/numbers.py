"""Extracts the number that a reply gives as its answer."""

from ubench_tasks.parsing.extraction.final_answer import (
    find_final_line_number,
    find_final_statement,
)
from ubench_tasks.parsing.extraction.quantities import PLAIN_NUMBER
from ubench_tasks.parsing.extraction.result import NO_ANSWER, Extraction
from ubench_tasks.parsing.normalization import normalize_characters
from ubench_tasks.parsing.numbers import evaluate_numeral, iter_numerals


def extract_number_answer(reply_text: str, question: str = "") -> Extraction:
    """Return the number that `reply_text` gives as its answer, as it is written there.

    `parse_quantity` gives its value. Of several numbers in an answer sentence or in bold, those
    that `question` already has are passed over.
    """
    if plain_number := PLAIN_NUMBER.fullmatch(reply_text):
        return Extraction(plain_number[1])
    final_value = find_final_statement(reply_text) or find_final_line_number(reply_text)
    if final_value and (plain_number := PLAIN_NUMBER.fullmatch(final_value)):
        return Extraction(plain_number[1])
    # Compiling the reader's patterns would slow down the start of every command.
    from ubench_tasks.parsing.extraction.number_reader import NumberReader

    return NumberReader(question).extract_answer(reply_text)


def extract_bare_number(text: str) -> Extraction:
    """Return the number that is all of `text`, apart from a percent sign and a full stop."""
    number_text = normalize_characters(text).strip().removesuffix(".")
    numeral = next(iter_numerals(number_text), None)
    if numeral is None or numeral[0] != number_text.removesuffix("%").rstrip():
        return NO_ANSWER
    return Extraction(number_text) if evaluate_numeral(numeral).is_finite() else NO_ANSWER
