"""Reads the lm-eval sample logs of version 0.2, which contain only the text of each reply."""

from collections.abc import Iterator, Sequence
from copy import replace
from statistics import fmean

from ubench_tasks.bridges.documents import decode_case
from ubench_tasks.bridges.lm_eval_logs import LoggedResults, LoggedSample
from ubench_tasks.parsing.reasoning import find_open_format
from ubench_tasks.records import Attempt, Reply, Result, as_text, group_attempts_by_case
from ubench_tasks.targets.prompting.prompts import parse_common_calls

_ENGINE_SETTINGS = {"until", "max_gen_toks", "do_sample", "temperature"}
"""The generation settings under which version 0.2 used the engine."""
_ROUNDING_ERROR = 1e-9
_INFERRED_TRUNCATION_NOTE = (
    "this log has no finish reasons, so a reply whose text passes a check that it failed under "
    "lm-eval is taken as truncated"
)


def has_scored_finish_reasons(logged_results: LoggedResults, task_name: str) -> bool:
    """Return whether lm-eval's logged scores of `task_name` counted truncated replies as failures.

    In logs of ubench-tasks 0.2 they did under `--model ubench` with greedy decoding, without
    `--predict_only`.
    """
    settings = logged_results["configs"][task_name]["generation_kwargs"]
    metric_keys = [key for key in logged_results["results"][task_name] if "," in key]
    is_scored = any(not key.startswith("bypass") for key in metric_keys)
    used_engine = not settings.get("do_sample") and settings.keys() <= _ENGINE_SETTINGS
    return logged_results["model_source"] == "ubench" and is_scored and used_engine


def upgrade_text_replies(
    sample: LoggedSample, tools: str, *, finish_known: bool
) -> Iterator[Reply]:
    """Yield a `Reply` for each response text in lm-eval's logged `sample`.

    Calls of `tools` are parsed from it, and a reasoning delimiter that the prompt left open is
    prepended. `finish_known` says whether the finish reason counts as known.
    """
    prompt = sample["arguments"]["gen_args_0"]["arg_0"]
    open_format = find_open_format(prompt) if isinstance(prompt, str) else None
    for reply_text in map(as_text, sample["resps"][0]):
        if open_format and not reply_text.startswith(open_format.start_delimiter):
            reply_text = open_format.start_delimiter + reply_text
        yield parse_common_calls(Reply(reply_text, is_finish_reason_known=finish_known), tools)


def upgrade_finish_reasons(attempts: Sequence[Attempt], truncated_ids: set[str]) -> list[Attempt]:
    """Return `attempts` with the replies to the cases in `truncated_ids` marked as truncated.

    Those get the finish reason "length", and a note that it was inferred replaces their notes.
    """
    upgraded_attempts = []
    for attempt in attempts:
        if attempt.case.id in truncated_ids:
            reply = replace(
                attempt.reply, finish_reason="length", notes=(_INFERRED_TRUNCATION_NOTE,)
            )
            attempt = replace(attempt, reply=reply)
        upgraded_attempts.append(attempt)
    return upgraded_attempts


def infer_truncated_cases(samples: Sequence[LoggedSample], result: Result) -> set[str]:
    """Return the ids of the cases whose replies must have been truncated under lm-eval.

    They are the unedited cases whose text scores better in `result`, where it counts as complete,
    than lm-eval logged in `samples`.
    """
    attempts_by_id = group_attempts_by_case(result.attempts)
    truncated_ids = set()
    for sample in samples:
        case = decode_case(sample["doc"])
        case_attempts = attempts_by_id.get(case.id)
        if not case_attempts or case_attempts[0].case.fingerprint != case.fingerprint:
            continue
        if _exceeds_logged_score(case_attempts, sample, result):
            truncated_ids.add(case.id)
    return truncated_ids


def _exceeds_logged_score(
    case_attempts: Sequence[Attempt], sample: LoggedSample, result: Result
) -> bool:
    """Return whether a check of `result` scores `case_attempts` better than lm-eval's `sample` did.

    Only checks with scores from 0 to 1 count. A single reply must have been logged with the worst
    score.
    """
    for check_name, check in result.checks.items():
        scores = [
            attempt.scores[check_name] for attempt in case_attempts if check_name in attempt.scores
        ]
        score_values = [
            value for value in map(check.get_effective_value, scores) if value is not None
        ]
        logged_value = sample.get(check_name)
        if not (score_values and check.bounded and isinstance(logged_value, int | float)):
            continue
        difference = fmean(score_values) - logged_value
        improvement = difference if check.higher_is_better else -difference
        may_be_truncated = logged_value == check.worst_score or len(score_values) > 1
        if may_be_truncated and improvement > _ROUNDING_ERROR:
            return True
    return False
