"""Finds validation cases in a trainer's data, whether that is text, chats or token ids."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.records import Case, as_text
from ubench_tasks.tuning.splits import Split

_ROWS_PER_SEARCH = 256
_MIN_DISTINCTIVE_WORDS = 6
"""A shorter question can occur in any sentence, so it counts only where it stands alone."""
_OVERLAP_ADVICE = (
    'train on `ubench_tasks.load_splits(BENCHMARKS)["train"]` or on the train.jsonl of '
    "`ubench export --chat`, which leave the validation cases out"
)


@dataclass(frozen=True)
class _CasePattern:
    """Matches the text of a training row that contains `case`."""

    case: Case
    question: str
    question_pattern: re.Pattern[str]
    other_inputs: tuple[str, ...]
    """What distinguishes `case` from another case with the same question, such as its context."""
    enclosing_texts: tuple[str, ...]
    """Longer texts that contain `question` and may be trained on, such as the system prompt."""

    def matches(self, row_text: str) -> bool:
        """Return whether the training text `row_text` contains this validation case.

        It must have the case's question and `other_inputs`, such as its context, and must already
        be normalized like them. An occurrence of the question inside one of `enclosing_texts`, such
        as the system prompt, does not count.
        """
        if self.question not in row_text:
            return False
        if not all(text in row_text for text in self.other_inputs):
            return False
        for enclosing_text in self.enclosing_texts:
            row_text = row_text.replace(enclosing_text, "\n")
        return self.question_pattern.search(row_text) is not None


class OverlapDetector:
    """Raises `UbenchError` for training rows that contain a validation case of `splits`."""

    def __init__(self, splits: Sequence[Split], tokenizer: Any) -> None:
        """Prepare to detect the validation cases of `splits` in a trainer's data.

        `tokenizer`, or a processor that wraps one, decodes rows of token ids and normalizes the
        texts to compare.
        """
        self._tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor wraps one
        allowed_texts = {text for split in splits for text in _iter_allowed_texts(split)}
        normalized_texts = list(map(self._normalize_text, allowed_texts))
        self._patterns = [
            self._build_pattern(case, split, normalized_texts)
            for split in splits
            for case in split.validation.cases
        ]

    def verify_dataset(self, dataset: Any) -> None:
        """Raise `UbenchError` if a row of the map-style `dataset` contains a validation case."""
        self.verify_rows(dataset[index] for index in range(len(dataset)))

    def verify_rows(self, rows: Iterable[object]) -> None:
        """Raise `UbenchError` if one of `rows` contains a validation case.

        A row is a sequence of token ids or a mapping of columns.
        """
        for row_texts in batched(map(self._read_row, rows), _ROWS_PER_SEARCH, strict=False):
            batch_text = "\n".join(row_texts)
            for pattern in self._patterns:
                if pattern.question in batch_text and any(map(pattern.matches, row_texts)):
                    case = pattern.case
                    message = (
                        f"the trainer's data contains the validation case {case.id} "
                        f"({case.question[:80]!r}), so its score would be inflated; "
                        f"{_OVERLAP_ADVICE}"
                    )
                    raise UbenchError(message, case.source_location)

    def _read_row(self, row: object) -> str:
        """Return the case-folded text of `row`: its decoded token ids, or else all its strings."""
        token_ids: Any = row.get("input_ids") if isinstance(row, Mapping) else row
        if isinstance(token_ids, tuple) and token_ids and not isinstance(token_ids[0], int):
            token_ids = token_ids[0]  # a row of a `TensorDataset`
        if hasattr(token_ids, "tolist"):
            token_ids = token_ids.flatten().tolist()
        if isinstance(token_ids, list | tuple) and token_ids and isinstance(token_ids[0], int):
            return str(self._tokenizer.decode(token_ids)).casefold()
        return self._normalize_text("\n".join(_iter_strings(row)))

    def _normalize_text(self, text: str) -> str:
        """Return `text` encoded, decoded, stripped and case-folded.

        A tokenizer may alter spaces and accents, and rows of token ids are compared in that form.
        """
        token_ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return str(self._tokenizer.decode(token_ids)).strip().casefold()

    def _build_pattern(
        self, case: Case, split: Split, allowed_texts: Sequence[str]
    ) -> _CasePattern:
        """Return the pattern that finds the validation `case` of `split` in a training row.

        It does not match `allowed_texts`, the normalized texts that may be trained on. A question
        of fewer than six words matches only if no word is adjacent to it.
        """
        question = self._normalize_text(case.question)
        escaped_question = re.escape(question)
        if len(question.split()) >= _MIN_DISTINCTIVE_WORDS:
            question_regex = escaped_question
        else:
            question_regex = rf"(?<!\w)(?<!\w ){escaped_question}(?! ?\w)"
        enclosing_texts = [text for text in allowed_texts if question in text and text != question]
        other_inputs = _iter_other_inputs(case, split) if question in allowed_texts else ()
        return _CasePattern(
            case,
            question,
            re.compile(question_regex),
            tuple(map(self._normalize_text, other_inputs)),
            tuple(sorted(enclosing_texts, key=len, reverse=True)),
        )


def _iter_allowed_texts(split: Split) -> Iterator[str]:
    """Yield the texts of `split` that may be trained on: its prompt and its training cases."""
    benchmark = split.benchmark
    yield from (message.content for message in benchmark.build_prompt_prefix(benchmark.examples))
    for case in (*benchmark.examples, *split.training_cases):
        yield from (case.question, as_text(case.answer), *_iter_other_inputs(case, split))


def _iter_other_inputs(case: Case, split: Split) -> Iterator[str]:
    """Yield the texts besides the question that `case` puts into the prompt of `split`.

    They are its context, history, own system prompt and template variables.
    """
    benchmark = split.benchmark
    if benchmark.get_sent_context(case):
        yield from case.passages
    yield from (turn.content for turn in case.history if turn.role in ("user", "assistant"))
    yield case.inputs.get("system", "")
    if benchmark.template:
        for variable_name in benchmark.template.variables:
            yield from _iter_strings(get_at_path(case.fields, variable_name, None))


def _iter_strings(value: object) -> Iterator[str]:
    """Yield every string that is nested in `value`, except for the keys of mappings."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from _iter_strings(item)
