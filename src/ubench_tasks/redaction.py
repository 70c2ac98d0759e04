"""Collects the secrets of this process, and redacts them from what is stored, shown or sent."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

REDACTION_MARKER = "[secret]"
_MIN_SECRET_LENGTH = 6
_MAX_ORDINARY_WORD_LENGTH = 15
_HASH_SUFFIX_LENGTH = 4
_KEY_NAME = re.compile(
    r"(?i)(KEY|TOKEN|SECRET|CREDENTIALS?|AUTHORIZATION|SIGNATURE|\bSIG)(_?\d+)?$"
)
_PASSWORD_NAME = re.compile(r"(?i)PASSW(OR)?D|PASSPHRASE|_PASS$|_PWD$|SECRET_KEY|_SECRET$")
PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*+:([^\s/]+)@")
_NAMED_VALUE = re.compile(r"(?:^|[?&; ])([\w-]++)=([^&; \"{]+)")
_JSON_STRING_MEMBER = re.compile(r'"([\w-]+)": "([^"{]+)"')
_PATH_WORD_OR_NUMBER = re.compile(r"[/~].*|\./.*|[a-z_. -]{,19}|[A-Z_]*|[\d.]{,11}")
_SEGMENT_SEPARATOR = r"(?:[\W_]|%[\da-f]{2}){0,4}"


def is_secret_name(name: str) -> bool:
    """Return whether the variable, header or field `name` is that of a key, token or password."""
    return bool(_KEY_NAME.search(name) or _PASSWORD_NAME.search(name))


def is_ordinary_word(value: str) -> bool:
    """Return whether `value` is short and alphabetic, so that unrelated text may contain it."""
    letters = value.replace(" ", "").replace("_", "")
    return len(value) <= _MAX_ORDINARY_WORD_LENGTH and letters.isalpha()


def _iter_embedded_secrets(text: str) -> Iterator[str]:
    """Yield the passwords and keys inside the URLs and connection strings in `text`."""
    for password in PASSWORD_IN_URL.findall(text):
        yield password
        yield unquote(password)
    for parameter_name, value in _NAMED_VALUE.findall(text):
        if is_secret_name(parameter_name) or parameter_name.lower() == "pwd":
            yield value


def find_secret_values(json_data: object) -> list[str]:
    """Return the strings in `json_data` under keys such as "api_key" or "password".

    Passwords and keys inside its URLs are included, and a leading "Bearer " is removed.
    """
    json_text = json.dumps(json_data, ensure_ascii=False)
    secrets = [
        value for key, value in _JSON_STRING_MEMBER.findall(json_text) if is_secret_name(key)
    ]
    secrets += _iter_embedded_secrets(json_text)
    return [secret.removeprefix("Bearer ") for secret in secrets]


class _SecretPattern(NamedTuple):
    """Matches every spelling of one secret."""

    required_text: str
    """A lower-case substring of every spelling, which is faster to search for than `regex`."""
    regex: re.Pattern[str]


def _compile_secret(secret: str) -> _SecretPattern:
    """Return a pattern for `secret` in any case, escaped, URL-encoded or with other punctuation.

    It comes with the secret's longest alphanumeric segment in lower case, for a fast pre-check.
    """
    segments = re.findall(r"[a-z\d]+", secret.lower())
    string_literals = json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)
    spellings = [
        secret,
        *(literal[1:-1] for literal in string_literals),
        quote(secret, "", errors="replace"),
    ]
    alternatives = [re.escape(spelling) for spelling in dict.fromkeys(spellings)]
    if sum(map(len, segments)) >= _MIN_SECRET_LENGTH:
        alternatives.append(_SEGMENT_SEPARATOR.join(segments))
    longest_segment = max(segments, key=len, default="")
    return _SecretPattern(longest_segment, re.compile("|".join(alternatives), re.IGNORECASE))


class SecretRegistry:
    """Finds and redacts secrets, also after JSON, a URL or a check has changed their spelling."""

    def __init__(self) -> None:
        """Create a registry without secrets."""
        self._patterns: dict[str, _SecretPattern] = {}
        """By secret, longest first, so that one that contains another is redacted entirely."""

    def add_secrets(self, *secrets: str) -> None:
        """Register `secrets` for redaction, except those of fewer than six characters."""
        for secret in secrets:
            if len(secret) >= _MIN_SECRET_LENGTH and secret not in self._patterns:
                patterns = {secret: _compile_secret(secret), **self._patterns}
                self._patterns = dict(sorted(patterns.items(), key=lambda entry: -len(entry[0])))

    def add_environment(self) -> None:
        """Register the passwords and keys in the environment, including those inside URLs."""
        for variable_name, value in os.environ.items():
            is_path_variable = variable_name.upper().endswith(("_FILE", "_PATH"))
            is_password = _PASSWORD_NAME.search(variable_name) and not is_path_variable
            is_key = _KEY_NAME.search(variable_name) and not _PATH_WORD_OR_NUMBER.fullmatch(value)
            if is_password or is_key:
                self.add_secrets(value.strip())
            self.add_secrets(*_iter_embedded_secrets(value))

    def find_secrets(self, text: str) -> list[str]:
        """Return the registered secrets that occur in `text`, longest first."""
        lowercase_text = text.lower()
        return [
            secret
            for secret, (required_text, regex) in self._patterns.items()
            if required_text in lowercase_text and regex.search(text)
        ]

    def redact_text(self, text: str) -> str:
        """Return `text` with each registered secret replaced by "[secret]"."""
        for secret in self.find_secrets(text):
            text = self._patterns[secret].regex.sub(REDACTION_MARKER, text)
        return text

    def redact_distinctly(self, text: str, *, keep_words: bool = False) -> str:
        """Return `text` with each registered secret replaced by "[secret]" and a short hash of it.

        The hash keeps different secrets distinct. With `keep_words`, a secret that is a short
        alphabetic word is not redacted.
        """
        for secret in self.find_secrets(text):
            if not (keep_words and is_ordinary_word(secret)):
                secret_hash = hashlib.sha256(secret.encode(errors="replace")).hexdigest()
                marker = f"{REDACTION_MARKER}-{secret_hash[:_HASH_SUFFIX_LENGTH]}"
                text = self._patterns[secret].regex.sub(marker, text)
        return text

    def redact_identifier(self, text: str) -> str:
        """Return the id, tag or name `text` with each secret replaced by "[secret]" and a hash.

        A secret that is an ordinary word stays, because runs are matched by these identifiers.
        """
        return self.redact_distinctly(text, keep_words=True)

    def redact_json(self, json_data: object) -> Any:
        """Return a copy of `json_data` with registered secrets in its string values as "[secret]".

        String keys are redacted as identifiers, so that they stay distinct. Tuples become lists.
        """
        if isinstance(json_data, dict):
            redacted_data = {}
            for key, value in json_data.items():
                redacted_key = self.redact_identifier(key) if isinstance(key, str) else key
                redacted_data[redacted_key] = self.redact_json(value)
            return redacted_data
        if isinstance(json_data, list | tuple):
            return list(map(self.redact_json, json_data))
        return self.redact_text(json_data) if isinstance(json_data, str) else json_data

    def __bool__(self) -> bool:
        """Return whether any secret is registered."""
        return bool(self._patterns)


SECRETS = SecretRegistry()
"""The secrets of the environment, and those that were passed to a target."""
SECRETS.add_environment()
