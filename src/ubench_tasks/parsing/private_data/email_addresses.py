"""Finds email addresses, also where "at" and "dot" are spelled out."""

import re
from collections.abc import Iterator

from ubench_tasks.parsing.private_data.findings import Finding, get_preceding_text

# `\w` would treat Chinese or Thai text next to an address as part of it.
_LETTERS = r"A-Za-z\u00c0-\u024f\u0370-\u052f"
_LOCAL_PART = rf"(?<![{_LETTERS}\d_.%+-])[{_LETTERS}\d_.%+-]++"
_LABEL = rf"[{_LETTERS}\d-]++"
_OTHER_SCRIPT_WORD = rf"(?<![^\W{_LETTERS}\d_])[^\W{_LETTERS}\d_]++"
_ADDRESS = re.compile(
    rf"({_LOCAL_PART}|{_OTHER_SCRIPT_WORD})"
    rf"@((?:{_LABEL}|{_OTHER_SCRIPT_WORD})(?:(?:\.{_LABEL})++|\.{_OTHER_SCRIPT_WORD}))"
)
_SPELLED_DOT = r"(?: ?[\[({]dot[\])}] ?| dot )"
_SPELLED_AT = rf"(?: ?[\[({{]at[\])}}] ?|(?<!\bus)(?<!\bme) at (?={_LABEL}{_SPELLED_DOT}))"
SPELLED_ADDRESS = re.compile(
    rf"({_LOCAL_PART}(?:{_SPELLED_DOT}{_LABEL}){{0,2}}){_SPELLED_AT}"
    rf"({_LABEL}(?:(?:\.|{_SPELLED_DOT}){_LABEL}){{1,4}})",
    re.IGNORECASE,
)
"""Matches "jane [at] acme.com" and "jane at acme dot com"."""
_BRACKETED_SPELLINGS = ("dot]", "dot)", "at]", "(at)", "{at}", "AT]", "(AT)")
_FILE_EXTENSION = re.compile(
    r"png|jpe?g|gif|svg|webp|avif|ico|pdf|css|[cm]?js|[jt]sx|ts|json|ya?ml|txt|html?|service|socket"
)
_REMOTE_LOGIN_PREFIX = re.compile(r"(?:://(?:[^\s/@]*:)?|\b(?:ssh|sftp|scp) (?:-\w+ (?:\S+ )?)*)\Z")
_REMOTE_PATH_STARTS = (":/", ":~")
_MAX_MATRIX_NAME_LENGTH = 2
_EXAMPLE_ADDRESS = re.compile(
    # The domains of RFC 2606 and RFC 6761
    r".*[@.](?:example(?:\.(?:com|net|org))?|test|invalid|localhost)"
    # Placeholders that the reader is to replace
    r"|.*@your-?(?:domain|company|site|email)\.\w+"
    r"|(?:your[._-]?(?:e-?mail|name|username|address)|first(?:name)?[._]last(?:name)?)@.*"
)


def iter_email_addresses(text: str) -> Iterator[Finding]:
    """Yield the email addresses in `text`, in lower case.

    A login such as git@github.com:acme/app, a file such as logo@2x.png and a package's version are
    not addresses.
    """
    text = text.replace("%40", "@").replace("\\_", "_")  # URL and Markdown escapes
    matches = list(_ADDRESS.finditer(text)) if "@" in text else []
    if _has_spelled_symbol(text):
        matches += SPELLED_ADDRESS.finditer(text)
    for match in matches:
        local_part = _replace_spelled_dots(match[1]).lstrip("._-")
        domain = _replace_spelled_dots(match[2]).partition("--")[0].rstrip("-")
        top_level_domain = domain.rpartition(".")[2]
        if len(top_level_domain) < 2 or not top_level_domain.isalpha():
            continue
        if not (_FILE_EXTENSION.fullmatch(top_level_domain) or _is_login_or_code(match)):
            address = f"{local_part}@{domain}"
            yield Finding(address, bool(_EXAMPLE_ADDRESS.fullmatch(address)))


def _has_spelled_symbol(text: str) -> bool:
    """Return whether `text` spells out a symbol of an address, as in " dot " or "[at]"."""
    if " dot " in text or " DOT " in text:
        return True
    has_bracket = ")" in text or "]" in text or "}" in text
    return has_bracket and any(map(text.__contains__, _BRACKETED_SPELLINGS))


def _replace_spelled_dots(address_part: str) -> str:
    """Return `address_part` in lower case, with "." for each spelling such as "[dot]"."""
    address_part = address_part.lower()
    return re.sub(_SPELLED_DOT, ".", address_part) if "dot" in address_part else address_part


def _is_login_or_code(match: re.Match[str]) -> bool:
    """Return whether the address `match` is a remote login, or a product such as `A@B.dot(x)`."""
    text, local_part = match.string, match[1]
    if local_part == "git" or text.startswith(_REMOTE_PATH_STARTS, match.end()):
        return True
    if len(local_part) <= _MAX_MATRIX_NAME_LENGTH and text.startswith("(", match.end()):
        return True
    return bool(_REMOTE_LOGIN_PREFIX.search(get_preceding_text(match)))
