"""Reads the commonest ending of a reply, such as "So the answer is (B).", from the end.

This is a fast path: it neither normalizes the reply nor compiles the readers' patterns. Wherever it
finds a label or a number, the readers would find the same.
"""

import re

from ubench_tasks.parsing.extraction.run_on import may_run_on

_MAX_ENDING_LENGTH = 60
_MAX_LEAD_IN_LENGTH = len("Therefore, the correct a")
_STATEMENT = re.compile(
    r"(?:^|\n|(?<![A-Za-z]\.[A-Za-z])\. +)(?:(?:So|Therefore|Thus|Hence),? the |The )?"
    r"(?:(?:[Ff]inal |[Cc]orrect )?[Aa]nswer)(?: is|:) "
    r"(?:\((?P<enclosed>\w++)\)|(?P<plain>[\w$-][\w.%-]*?))\.?\s*+\Z"
)
_FINAL_LINE = re.compile(r"\n(?:####|A:) (-?[0-9]++(?:\.[0-9]++)?)")


def find_final_statement(text: str) -> str | None:
    """Return the word or number after a plain "The answer is" that ends `text`, or None."""
    keyword_index = text.rfind("nswer", -_MAX_ENDING_LENGTH)
    if keyword_index < 0:
        return None
    search_start = max(0, keyword_index - _MAX_LEAD_IN_LENGTH - len(". "))
    statement = _STATEMENT.search(text, search_start)
    if statement is None or may_run_on(text):
        return None
    return statement["enclosed"] or statement["plain"]


def find_final_line_number(text: str) -> str | None:
    """Return the number of a line such as "#### 72" or "A: 72" that ends `text`, or None."""
    final_line = _FINAL_LINE.fullmatch(text, max(0, text.rfind("\n")))
    if final_line is None or "\nB:" in text or may_run_on(text):
        return None
    return final_line[1]
