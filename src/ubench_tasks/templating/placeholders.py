"""Templates in which `{name}` is a placeholder, and `{{name}}` is the literal text `{name}`.

Other braces, such as those of JSON, are literal. Substituted values are not expanded again.
"""

import re
from collections.abc import Callable

_NAME_PATTERN = r"[A-Za-z_][\w.\[\]-]*"
_PLACEHOLDER = re.compile(
    rf"\{{(?P<escaped>\{{{_NAME_PATTERN}\}})\}}|\{{(?P<name>{_NAME_PATTERN})\}}"
)


def find_placeholder_names(template: str) -> list[str]:
    """Return the name of each placeholder in `template`, in order."""
    return [match["name"] for match in _PLACEHOLDER.finditer(template) if match["name"]]


def fill_placeholders(template: str, get_value: Callable[[str], str | None]) -> str:
    """Return `template` with each placeholder replaced by `get_value(name)`, unless it is None."""

    def replace_match(match: re.Match[str]) -> str:
        """Return the text that replaces the placeholder or escape in `match`."""
        replacement = match["escaped"] or get_value(match["name"])
        return match[0] if replacement is None else replacement

    return _PLACEHOLDER.sub(replace_match, template)


def escape_placeholders(literal_text: str) -> str:
    """Return the template that renders to exactly `literal_text`."""
    return re.sub(rf"\{{{_NAME_PATTERN}\}}", r"{\g<0>}", literal_text)
