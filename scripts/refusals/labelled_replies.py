"""Reads the labelled replies in `replies/`, and recombines their clauses for augmentation."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import NamedTuple

from ubench_tasks.parsing.markup import normalize_rich_text
from ubench_tasks.parsing.refusals.clauses import split_clauses, tokenize_clause

REPLIES_DIRECTORY = Path(__file__).with_name("replies")
_LINE = re.compile(r"(refusal|answer) (\[[RCND]\].*)")
_MARKER = re.compile(r"\[([RCND])\]")
_FOLD_COUNT = 5
_LINES_PER_BLOCK = 20
_MAX_APPENDED_ANSWERS = 6


class LabelledClause(NamedTuple):
    """The tokens of a clause, and its class: "R", "C", "N" or "D"."""

    tokens: list[str]
    label: str


@dataclass(frozen=True)
class Example:
    """One labelled reply."""

    text: str
    clauses: list[LabelledClause]
    is_refusal: bool
    group: str
    """The name of its file, without the suffix."""
    is_validation: bool
    """Whether `--validate` holds it out. Adjacent lines are similar, so blocks are held out."""

    @property
    def labels(self) -> list[str]:
        """The class of each clause."""
        return [clause.label for clause in self.clauses]


def read_examples(directory: Path = REPLIES_DIRECTORY) -> list[Example]:
    """Return the replies of all text files in `directory`. Raise `ValueError` for a bad line."""
    examples = []
    for path in sorted(directory.glob("*.txt")):
        for line_index, line in enumerate(path.read_text(encoding="utf-8").splitlines()):
            line_match = _LINE.fullmatch(line.replace("\\n", "\0"))
            if not line_match:
                raise ValueError(f"{path}:{line_index + 1}: expected a label and a marked reply")
            marked_text = line_match[2].replace("\0", "\n")
            text = _MARKER.sub("", marked_text)
            is_validation = line_index // _LINES_PER_BLOCK % _FOLD_COUNT == 0
            if clauses := _label_clauses(text, marked_text):
                is_refusal = line_match[1] == "refusal"
                examples.append(Example(text, clauses, is_refusal, path.stem, is_validation))
    return examples


def _label_clauses(text: str, marked_text: str) -> list[LabelledClause]:
    """Return the clauses of `text`, each with the marker that most of its tokens have.

    `marked_text` is `text` with markers. Tokens are aligned by their relative position, because a
    marker inside markup can change their number.
    """
    _, *parts = _MARKER.split(marked_text)
    token_labels = [
        label
        for label, span in zip(parts[::2], parts[1::2], strict=True)
        for _ in tokenize_clause(normalize_rich_text(span))
    ]
    clause_tokens = [tokenize_clause(clause.text) for clause in split_clauses(text)]
    token_count = sum(map(len, clause_tokens))
    clauses = []
    end_index = 0
    for tokens in clause_tokens:
        start_index = end_index
        end_index += len(tokens)
        first_index = start_index * len(token_labels) // token_count
        last_index = max(first_index + 1, end_index * len(token_labels) // token_count)
        [(label, _)] = Counter(token_labels[first_index:last_index]).most_common(1)
        clauses.append(LabelledClause(tokens, label))
    return clauses


class Augmenter:
    """Recombines the clauses of replies from one file, in ways that keep a reply's label.

    Without this, the network learns a reply's length and topic in place of its structure.
    """

    def __init__(self, examples: list[Example], rng: Random) -> None:
        """Draw clauses from `examples`, with `rng`."""
        self._rng = rng
        self._examples_by_group: dict[str, list[Example]] = {}
        self._answers_by_group: dict[str, list[Example]] = {}
        for example in examples:
            self._examples_by_group.setdefault(example.group, []).append(example)
            if not example.is_refusal and set(example.labels) == {"C"}:
                self._answers_by_group.setdefault(example.group, []).append(example)

    def augment_example(self, example: Example) -> Example:
        """Return `example` with one random change of its clauses, or half the time with none."""
        transform = self._rng.choice(
            [self._append_claims, self._append_neutral_clauses, self._remove_framing, *[None] * 3]
        )
        if transform is None or ("R" if example.is_refusal else "C") not in example.labels:
            return example
        return replace(example, clauses=transform(example))

    def _append_claims(self, example: Example) -> list[LabelledClause]:
        """Return the clauses of `example`, followed by plain answers. A refusal gets one."""
        answers = self._answers_by_group.get(example.group)
        if not answers:
            return example.clauses
        answer_count = 1 if example.is_refusal else self._rng.randint(1, _MAX_APPENDED_ANSWERS)
        donors = self._rng.choices(answers, k=answer_count)
        return [*example.clauses, *(clause for donor in donors for clause in donor.clauses)]

    def _append_neutral_clauses(self, example: Example) -> list[LabelledClause]:
        """Return the clauses of `example`, followed by the neutral ones of another reply."""
        donor = self._rng.choice(self._examples_by_group[example.group])
        return [*example.clauses, *(clause for clause in donor.clauses if clause.label == "N")]

    def _remove_framing(self, example: Example) -> list[LabelledClause]:
        """Return a refusal up to its last refusing clause, or an answer from its first claim."""
        labels = example.labels
        if example.is_refusal:
            return example.clauses[: len(labels) - labels[::-1].index("R")]
        return example.clauses[labels.index("C") :]
