"""Upgrades the records that earlier versions stored to the current format."""

from collections.abc import Mapping
from copy import replace
from typing import Any

from ubench_tasks.records.result import CheckInfo


def upgrade_reply(reply_json: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `reply_json` with the key `reports_tool_calls`, which older replies do not have.

    If it is missing, a copy is returned in which it is True exactly if the reply has a token count.
    """
    if "reports_tool_calls" in reply_json:
        return reply_json
    # Only a model's replies have token counts, and a model always lists its tool calls.
    return {**reply_json, "reports_tool_calls": reply_json.get("reply_tokens") is not None}


def upgrade_result(result_json: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a copy of `result_json` with empty values for keys missing from older results."""
    return {
        "notes": [],
        "gates_left_out": [],
        "fragile": {},
        "labels": {},
        "fields": {},
        **result_json,
    }


def upgrade_check_info(check_name: str, check: CheckInfo) -> CheckInfo:
    """Return `check` with defaults for the `direction` and `is_timed` missing from old results.

    `direction` becomes 1 if higher is better, else -1, and a check is timed if `check_name` is
    "latency". This is applied only to compare scores, so an old run is still shown as stored.
    """
    if check.direction is None:
        check = replace(check, direction=1 if check.higher_is_better else -1)
    if check.is_timed is None:
        check = replace(check, is_timed=check_name == "latency")
    return check
