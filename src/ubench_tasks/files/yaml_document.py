"""A YAML parser that records line numbers, and keeps `no`, `007` and `2024-01-01` as strings."""

import json
import re
from pathlib import Path
from typing import Any

import yaml
from yaml._yaml import CParser

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_text
from ubench_tasks.files.validation import KeyPath

MAX_VALUES = 1_000_000
_KEYWORD_VALUES = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})")
_FLOAT = re.compile(r"-?((0|[1-9]\d*)?\.\d+([eE][-+]?\d+)?|[1-9]e[-+]\d+)")
_SURROGATE_PAIR_OR_BACKSLASH = re.compile(
    r"(\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2})|\\\\", re.IGNORECASE
)


class _Composer(yaml.composer.Composer, CParser, yaml.resolver.BaseResolver):
    """Combines libyaml's parser with PyYAML's pure-Python composer.

    The C parser accepts `{question: Why?}`. The Python composer raises `RecursionError` on deep
    nesting, where the C composer crashes.
    """

    def __init__(self, text: str) -> None:
        """Prepare to parse the YAML document `text`."""
        CParser.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)


def compose_yaml(text: str) -> Any:
    """Return the root PyYAML node of `text`, or None if the document is empty."""
    return _Composer(text).get_single_node()


class YamlDocument:
    """The parsed `data` of a YAML or JSON file, with the line number of each value."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        """Parse the file at `path`, or `text` as its contents. Raise `UbenchError` if invalid."""
        self.path = path
        self._line_numbers: dict[KeyPath, int] = {}
        if text is None:
            text = read_text(path)
        if path.suffix.lower() == ".json":
            text = _decode_surrogate_pairs(text)
        try:
            root_node = compose_yaml(text)
            self.data: Any = None if root_node is None else self._construct_value(root_node, ())
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            message = f"not YAML: {error.problem}"
            if error.context_mark:
                message += f" ({error.context} from line {error.context_mark.line + 1})"
            raise UbenchError(message, f"{path}:{line_number}") from None
        except yaml.reader.ReaderError as error:
            line_number = text.encode().count(b"\n", 0, error.position) + 1
            raise UbenchError(f"not YAML: {error.reason}", f"{path}:{line_number}") from None
        except RecursionError:
            raise UbenchError("the file is nested too deeply", path) from None

    def locate(self, key_path: KeyPath) -> str:
        """Return the `file:line` of the value at `key_path`, or of its closest existing parent."""
        while key_path and key_path not in self._line_numbers:
            key_path = key_path[:-1]
        return f"{self.path}:{self._line_numbers.get(key_path, 1)}"

    def _construct_value(self, node: yaml.Node, key_path: KeyPath) -> Any:
        """Return the Python value of `node`, and record its line number under `key_path`.

        Raise `UbenchError` for a duplicate or non-scalar key, or if the document has too many
        values.
        """
        self._line_numbers.setdefault(key_path, node.start_mark.line + 1)
        if len(self._line_numbers) > MAX_VALUES:
            raise UbenchError(f"the file contains more than {MAX_VALUES:,} values", self.path)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _parse_unquoted_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [
                self._construct_value(item_node, (*key_path, index))
                for index, item_node in enumerate(node.value)
            ]
        mapping = {}
        for key_node, value_node in node.value:
            line_number = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise UbenchError("a key must be a string; quote it", f"{self.path}:{line_number}")
            key = key_node.value
            if key in mapping:
                raise UbenchError(f"the key {key!r} is given twice", f"{self.path}:{line_number}")
            self._line_numbers[(*key_path, key)] = line_number
            mapping[key] = self._construct_value(value_node, (*key_path, key))
        return mapping


def _decode_surrogate_pairs(json_text: str) -> str:
    """Replace each escaped surrogate pair in `json_text` with its character, for YAML parsing."""
    return _SURROGATE_PAIR_OR_BACKSLASH.sub(
        lambda match: json.loads(f'"{match[1]}"') if match[1] else match[0], json_text
    )


def _parse_unquoted_scalar(text: str) -> object:
    """Return `text` as a number, a boolean or None if it spells one, otherwise unchanged.

    The rules are stricter than YAML's: `no` and `007` stay strings. `~` and "" give None.
    """
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _KEYWORD_VALUES.get(text.lower(), text)
