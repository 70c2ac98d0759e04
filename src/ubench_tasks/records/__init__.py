"""The records that every layer exchanges, from a case to a finished run."""

from ubench_tasks.records.case import Case
from ubench_tasks.records.message import HttpCall, Message, Reply, Request, ToolCall, Usage
from ubench_tasks.records.result import GateResult, Metric, Result, Run
from ubench_tasks.records.score import (
    Attempt,
    Judgement,
    JudgeQuestion,
    Scale,
    Score,
    group_attempts_by_case,
)
from ubench_tasks.records.values import Level, Phase, Verdict, as_text, combine_verdicts, hash_json

__all__ = [
    "Attempt",
    "Case",
    "GateResult",
    "HttpCall",
    "JudgeQuestion",
    "Judgement",
    "Level",
    "Message",
    "Metric",
    "Phase",
    "Reply",
    "Request",
    "Result",
    "Run",
    "Scale",
    "Score",
    "ToolCall",
    "Usage",
    "Verdict",
    "as_text",
    "combine_verdicts",
    "group_attempts_by_case",
    "hash_json",
]
