"""Detects where a model runs on after its answer, usually by inventing the next question."""

import re

NEW_QUESTION = re.compile(
    r"\n *+(?P<markup>[*#][ *#]*+)?"
    r"(?:(?:(?P<question>Q|[Qq]uestion|Human|User)|Problem|Instruction|Input|Text|Message|Review)"
    r"(?: ?\d++)?\**:|\[Question\]|The following are multiple choice)"
)
"""The header of a question at the start of a line."""
# Base models also run on within a line, after an end-of-sequence token, or without a header.
_UNHEADED_RUN_ON = {
    "Q": re.compile(r"Q(?:(?<=[.)]Q)|(?<=[.)] Q))(?:uestion)?:"),
    "<": re.compile(r"<(?:/s|eos|end_of_turn|\|(?:endoftext|end_of_text|im_end|eot_id|end)\|)>"),
    "?": re.compile(r"\?\s*+(?:Options:\s*+)?(?<=\n)\(?A[.)] "),
}


def find_unheaded_run_on(text: str) -> int | None:
    """Return the first index at which `text` may run on without a line such as "Q:", or None."""
    indices = [
        run_on.start()
        for trigger, pattern in _UNHEADED_RUN_ON.items()
        if trigger in text and (run_on := pattern.search(text))
    ]
    return min(indices) if indices else None


def may_run_on(text: str) -> bool:
    """Return whether `text` may continue with another question after its own answer."""
    return NEW_QUESTION.search(text) is not None or find_unheaded_run_on(text) is not None
