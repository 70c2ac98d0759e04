"""The table of column names that users and datasets use for each role.

All names are normalized: lowercase, without spaces, hyphens or underscores.
"""

from functools import cache
from typing import Literal, NamedTuple

type ColumnRole = Literal[
    "question",
    "instruction",
    "passage",
    "choices",
    "reference",
    "alternatives",
    "reply",
    "answer_part",
    "label",
    "feedback",
    "ignored",
]


class _Aliases(NamedTuple):
    """Space-separated names: `strict` ones always apply, and `lenient` ones only on import."""

    strict: str = ""
    lenient: str = ""


_ALTERNATIVES = "answers ideal references groundtruths targets acceptedanswers aliases"
_ALIASES: dict[ColumnRole, _Aliases] = {
    "question": _Aliases(
        strict="query input prompt text message utterance",
        lenient="questions sentence problem userinput question.stem q ctx",
    ),
    "instruction": _Aliases(lenient="instruction instructions"),
    "passage": _Aliases(
        lenient="passage passages body text content knowledge document documents docs article "
        "story paragraph evidence support background sourcetext retrievedcontexts retrievalcontext"
    ),
    "choices": _Aliases(lenient="choices options endings question.choices"),
    # The expected answer.
    "reference": _Aliases(
        strict="expected expectedanswer expectedoutput golden goldenanswer target groundtruth "
        "groundtruths goldanswer correctanswer referenceanswer",
        lenient="reference gold answerkey chosen expectedresponse idealanswer finalanswer "
        + _ALTERNATIVES,
    ),
    # A list of expected answers, any of which is correct.
    "alternatives": _Aliases(lenient=_ALTERNATIVES),
    # A recorded model output.
    "reply": _Aliases(
        strict="response output completion", lenient="reply actualoutput modeloutput prediction"
    ),
    # One key of an expected answer that is an object.
    "answer_part": _Aliases(strict="label labels toolcalls"),
    "label": _Aliases(lenient="intent class sentiment labeltext labelname"),
    "feedback": _Aliases(
        lenient="feedback userfeedback thumb thumbs thumbsup vote liked helpful correct iscorrect "
        "accepted approved rating score"
    ),
    # Columns that the model does not need, or that would leak the answer.
    "ignored": _Aliases(
        lenient="idx index qid uid uuid no nr number date time timestamp created createdat user "
        "author url note notes comment comments description reason reasoning rationale "
        "explanation working solution derivation equation formula rejected metadata"
    ),
}

CASE_KEYS = frozenset(
    {
        *("id", "question", "answer", "tags", "origin", "category"),
        *("source", "turns", "mission", "filter", "block", "checks"),
    }
)
"""The keys of a row that become attributes of `Case`."""
QUESTION_COLUMN_PAIRS = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
)
"""On import, both columns of a pair together form the question."""
CASE_KEYS_BY_ALIAS = {
    "tag": "tags",
    "systemprompt": "system",
    "systemmessage": "system",
    "chathistory": "history",
}
"""Names that are imported as an optional key of a case."""


@cache
def get_aliases(*roles: ColumnRole, strict: bool) -> frozenset[str]:
    """Return the column names that are synonyms for any of `roles`, such as "question".

    They are lowercase, without separators. Unless `strict`, the looser names that only imports
    accept are included.
    """
    column_names: set[str] = set()
    for role in roles:
        column_names.update(_ALIASES[role].strict.split())
        if not strict:
            column_names.update(_ALIASES[role].lenient.split())
    return frozenset(column_names)


def is_assertion_column(column_name: str) -> bool:
    """Return whether `column_name` is one of promptfoo's `__expected` columns."""
    return column_name.lower().startswith("__expected")
