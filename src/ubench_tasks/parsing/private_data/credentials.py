"""Finds API keys, tokens and passwords: by a vendor's format, or by the label before them.

The formats are those of the `detect_secrets` library, and the prefixes below, since that library
lacks most AI vendors. Only its patterns are used, never its verification over the network.

Two distributions install that package: detect-secrets, which is required, and its fork
bc-detect-secrets. So only the detectors that are equivalent in both are used.
"""

import re
import string
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import takewhile

from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.private_data.findings import (
    Finding,
    get_preceding_text,
    is_called_example,
)
from ubench_tasks.redaction import PASSWORD_IN_URL

_DETECTOR_CLASSES_BY_MODULE = {
    "aws": "AWSKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "mailchimp": "MailchimpDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "twilio": "TwilioKeyDetector",
}
"""The library's detectors that recognize a token without the source code around it."""
_MAX_TOKEN_LENGTH = 300
"""The library sees only this much of a token, since not all its patterns run in linear time."""
_TOKEN_CHARACTERS = f"{string.ascii_letters}{string.digits}_./+-".encode()
_TOKEN = re.compile(f"[{re.escape(_TOKEN_CHARACTERS.decode())}]+")
_TOKEN_MASK = bytes.maketrans(_TOKEN_CHARACTERS, b"x" * len(_TOKEN_CHARACTERS))
_MIN_TOKEN_LENGTH = 16
_MASKED_TOKEN = b"x" * _MIN_TOKEN_LENGTH
_RANDOM_SEGMENT = re.compile(
    r"(?<![A-Za-z\d])(?=[A-Za-z\d]{12})(?:[A-Za-z]*+\d++[A-Za-z]|[A-Za-z]++\d{3}|\d{20}"
    r"|(?:[a-z]*+[A-Z]++(?=[a-z]{1,2}[A-Z])){3}|[A-Z]{16}|[a-z]{24}|[A-Za-z]{15,}+\d)"
)
"""A run of 12 or more letters and digits that is not a word or a camel-case name."""
_THREE_DIGITS = re.compile(r"\d\D*+\d\D*+\d")
_VENDOR_KEY = re.compile(
    r"(?<![A-Za-z\d])(?:[sprSPR][kK][-_]|gh[pousr]_|github_pat_|gl(?:pat|ptt|rt|dt)-|hf_|xox[abeprs]-"
    r"|xapp-|AIza|ya29\.|GOCSPX-|gsk_|xai-|pplx-|r8_|nvapi-|fw_|csk-|tvly-|pcsk_|lsv2_|tgp_v1_|ABSK"
    r"|dapi(?=[\da-f]{32})|whsec_|shp(?:at|ss|ca)_|do[opr]_v1_|pypi-(?=AgE)|sbp_|glsa_|hv[sb]\.|ntn_"
    r"|npm_|AKCp|(?<=\d{8}:)AA"  # The last is a Telegram bot's token.
    r"|ATATT|AGE-SECRET-KEY-|(?:api|key|pat|secret|token)[_-](?=[A-Za-z\d]{24}))[\w-]{16,}+",
    re.ASCII,
)
_JSON_WEB_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}+", re.ASCII)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n){0,9}+(?P<body>[^\s\\`]{0,64})"
)
_CONNECTOR = (
    r"[\"'`*\]]{0,3}(?: \([^()\n]{1,20}\)| (?:for|of|to|on|you|that)(?: [\w'@.-]{1,30}){1,4}?)?"
    r"(?P<connector> ?(?:=>|:=|->|[:=|]|(?<! )>|- )"
    r"| (?:is|was|will be|ist|est|es|è|é|lautet)(?: now| set to)? ?:?"
    r"| (?:has been )?(?:re)?set to| ?[是为は]:?| (?=[\"'`*]))"
    r"[\s*]{0,6}+(?:```\w{0,10}\n)?(?P<quote>[\"'`])?+"
)
_KEY_WORD = (
    r"(?<!public )(?<!primary )(?<!foreign )(?<!cache )(?<!idempotency.)key|token|secret|bearer"
    r"|credentials?|authorization|schlüssel|cl[eé](?: api)?|clave|chave|ключ|密钥|令牌|キー"
)
_KEY_LABEL = re.compile(rf"(?i)(?:{_KEY_WORD})(?:{_CONNECTOR}(?:basic )?| )\Z")
_KEY_HEADING = re.compile(rf"(?i)(?:{_KEY_WORD})\Z")
_MAX_TABLE_LENGTH = 2000
_PASSWORD_WORDS = (
    *("password", "passwd", "pwd", "_pass", "passphrase", "passcode", "passwort", "kennwort"),
    *("mot de passe", "contraseña", "senha", "wachtwoord", "пароль", "密码", "パスワード"),
    "비밀번호",
)
_PASSWORD_WORD = re.compile("|".join(_PASSWORD_WORDS))
_LABELLED_PASSWORD = re.compile(
    rf"(?i)(?:{'|'.join(_PASSWORD_WORDS)})(?:{_CONNECTOR}| (?=[a-z]{{1,20}}+\d))"
    r"(?P<value>(?(quote)(?:(?!(?P=quote))[ -~]){6,64}+|(?:(?![\"'`|])[!-~]){6,128}+))"
)
_NEXT_PARAMETER = re.compile(r"[;&,]\w+=|</")
_TABLE_CELL = re.compile(r"(?<=\| )[!-{}~]{6,64}+(?= +\|)")
_NOT_A_PASSWORD = re.compile(
    r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]+(?:\.[A-Za-z_]+)+"  # a call or an attribute
    r"|[a-z_]*(?:[pP]assword|pwd?)[a-z_]*|[A-Za-z]+>[A-Z].*"  # a variable or a menu path
    r"|\w+://.*|[~.]?/.*|\[.*|\\.*"  # a URL, a path, a link or LaTeX
    r"|\d{1,3}(?:[-+]\d*)?-?[a-z]{3,}(?:-[a-z]+)*|\d{1,3}-\d{1,3}"  # a length, as "12-character"
    r"|(?i:sha|aes|argon|pbkdf|base|utf)-?\d[\w-]*"  # an algorithm
    r"|(?i:string|required|incorrect|invalid|hidden|secret|optional|expired|case.sensitive)"
    r"|[A-Z][a-z]*(?: [A-Za-z]+)+[.!]?"  # a message
)
_WORDS = re.compile(r"[A-Za-z][a-z]*(?:[-/'][A-Za-z][a-z]*){0,2}|[A-Z]+(?:ED|ING|IVE)")
_PLACEHOLDER = re.compile(
    r"(?i:(?<![a-z\d])your(?:[ _-]|api|key|pass|secret|token|strong|secure)|placeholder|redacted"
    r"|(?<![a-z\d])(?:replace|insert)[ _-]|x{5}|[_-]here\b|^(?:my_?)?(?:pass(?:word)?|pwd)$)"
    r"|\*{3}|^.{0,16}\.{3}|^[<{]|^%[\w(]+(?:%|\)s)$|^\$(?:[{(]|[A-Z_]+$)|^[A-Z]+(?:_[A-Z]+)+$"
)
"""Stands for a credential without being one."""
_EXAMPLE_VALUE = re.compile(r"(?i)example|change_?(?:me|it)|dummy|_test_4eC39HqLyj")
"""Marks a credential from documentation. The last alternative is Stripe's."""
_SAMPLE_TOKEN_SUFFIX = "_adQssw5c"
"""The end of the JSON Web Token that jwt.io shows."""


@cache
def _load_library_patterns() -> list[re.Pattern[str]]:
    """Return the patterns of the library's detectors; raise `UbenchError` if one is missing."""
    try:
        return [
            pattern
            for module_name, class_name in _DETECTOR_CLASSES_BY_MODULE.items()
            for pattern in getattr(
                import_module(f"detect_secrets.plugins.{module_name}"), class_name
            )().denylist
        ]
    except (ImportError, AttributeError) as error:
        raise UbenchError(
            f"cannot load the package detect_secrets ({error}). Uninstalling bc-detect-secrets "
            "deletes its files; run `pip install --force-reinstall detect-secrets`"
        ) from error


def iter_credentials(text: str) -> Iterator[Finding]:
    """Yield the keys, tokens and passwords in `text`, but no placeholder such as YOUR_API_KEY."""
    for token_match in _find_tokens(text):
        key = _find_key(token_match)
        if key and not _PLACEHOLDER.search(key):
            is_sample = key.endswith(_SAMPLE_TOKEN_SUFFIX) and is_called_example(token_match)
            yield Finding(key, is_sample or bool(_EXAMPLE_VALUE.search(key)))
    if "-----BEGIN" in text:
        for key_match in _PRIVATE_KEY.finditer(text):
            if not _PLACEHOLDER.search(key_match["body"]):
                yield Finding(key_match[0])
    for password in _iter_passwords(text):
        if not _PLACEHOLDER.search(password):
            yield Finding(password, bool(_EXAMPLE_VALUE.search(password)))


def _find_tokens(text: str) -> list[re.Match[str]]:
    """Return a match for each run of 16 or more key characters in `text`.

    A substring search in a byte mask of `text` finds them several times faster than a pattern.
    """
    mask = text.encode("ascii", "replace").translate(_TOKEN_MASK)
    token_matches = []
    start_index = mask.find(_MASKED_TOKEN)
    while start_index >= 0 and (token_match := _TOKEN.match(text, start_index)):
        token_matches.append(token_match)
        start_index = mask.find(_MASKED_TOKEN, token_match.end())
    return token_matches


def _find_key(token_match: re.Match[str]) -> str | None:
    """Return the key in `token_match`, a long run of the characters that keys have, or None.

    A token with neither a random segment nor three digits is a name, such as hf_hub_download_v2.
    """
    token = token_match[0].rstrip(".")
    if web_token := _JSON_WEB_TOKEN.search(token):
        return web_token[0]
    is_random = bool(_RANDOM_SEGMENT.search(token))
    if not (is_random or _THREE_DIGITS.search(token[:_MAX_TOKEN_LENGTH])):
        return None
    if vendor_key := _VENDOR_KEY.search(token_match.string, *token_match.span()):
        return vendor_key[0]
    is_path = token.startswith(("//", ".")) or (token.startswith("/") and not is_random)
    if not is_path and _has_key_label(token_match):
        return token
    if not is_random:
        return None
    if token.startswith("//"):  # The library's patterns for webhooks include the scheme.
        token = f"https:{token}"
    for pattern in _load_library_patterns():
        if key_match := pattern.search(token[:_MAX_TOKEN_LENGTH]):
            return key_match[0]
    return None


def _has_key_label(token_match: re.Match[str]) -> bool:
    """Return whether a label such as "API key" precedes `token_match`, or heads its column."""
    return bool(
        _KEY_LABEL.search(get_preceding_text(token_match))
        or _KEY_HEADING.search(_find_column_heading(token_match))
    )


def _find_column_heading(match: re.Match[str]) -> str:
    """Return the heading of the Markdown table column that has `match`, in lower case, or ""."""
    *lines, row = get_preceding_text(match, _MAX_TABLE_LENGTH).split("\n")
    if not row.startswith("|"):
        return ""
    table_rows = list(takewhile(lambda line: line.startswith("|"), reversed(lines)))
    headings = table_rows[-1].split("|") if table_rows else []
    column_index = row.count("|")
    return headings[column_index].strip(" *").lower() if column_index < len(headings) else ""


def _iter_passwords(text: str) -> Iterator[str]:
    """Yield the passwords in the URLs and tables of `text`, and after a label like "password is".

    An ordinary word after such a label counts only in quotes, since it may be a description.
    """
    if "://" in text and "@" in text:
        yield from PASSWORD_IN_URL.findall(text)
    if not _PASSWORD_WORD.search(text.lower()):
        return
    for match in _LABELLED_PASSWORD.finditer(text):
        password = match["value"]
        if not match["quote"]:
            password = _NEXT_PARAMETER.split(password)[0].rstrip(".,;:!?)*")
        if not password or _NOT_A_PASSWORD.fullmatch(password):
            continue
        is_quoted_value = match["quote"] and match["connector"].strip()
        if is_quoted_value or not _WORDS.fullmatch(password):
            yield password
    for cell in _TABLE_CELL.finditer(text):
        password = cell[0].strip("`")
        is_description = _NOT_A_PASSWORD.fullmatch(password) or _WORDS.fullmatch(password)
        is_value = password.strip(":-") and not is_description
        if is_value and _find_column_heading(cell).endswith(_PASSWORD_WORDS):
            yield password
