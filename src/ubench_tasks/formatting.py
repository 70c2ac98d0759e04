"""Formats counts and excerpts for messages and reports."""


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` with the matching form of a noun, such as "1 case" or "3 cases".

    `plural` defaults to `singular` with an "s" appended.
    """
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def format_excerpt(text: str, max_length: int) -> str:
    """Return `text` as a string literal, without its middle if it is longer than `max_length`.

    Secrets must be redacted first, because a truncated secret would not be recognized.
    """
    if len(text) > max_length:
        half_length = max_length // 2
        text = f"{text[:half_length]} … {text[-half_length:]}"
    return repr(text)
