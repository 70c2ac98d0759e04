"""Rates cases from 1 to 5 with a teacher or a jury."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from statistics import median_low

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks.classifier_metrics import MarginCheck, get_expected_probability
from ubench_tasks.checks.judge_inputs import quote_text
from ubench_tasks.curation.recipe import load_recipe
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.records import Case, JudgeQuestion, Reply, Request, as_text
from ubench_tasks.redaction import SECRETS
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.templating.placeholders import fill_placeholders

MAX_RATING = 5
RATING_SCALE = {
    "1": "The answer is wrong.",
    "2": "The question has nothing to do with this benchmark.",
    "3": "The answer is open to dispute, or the question is unclear.",
    "4": "The question is relevant and the answer is right, but the wording is odd.",
    "5": "The question is relevant and natural, and the answer is right.",
}
_MIN_PROBABILITY_RATIOS = {5: 1, 4: 0.5, 3: 0.25, 1: 0}
"""For each rating, the minimum ratio of the expected label's probability to the highest one."""


@dataclass(frozen=True)
class Rating:
    """The rating of one case. `value` is None if a judge gave no rating."""

    value: int | None
    reason: str
    label_probability: float = 0
    """The probability that a local teacher assigns to the expected label."""


def rate_cases(
    benchmark: Benchmark, cases: Sequence[Case], judges: JudgeClient, judge_names: Sequence[str]
) -> list[Rating]:
    """Rate the quality of each of `cases` from 1 (wrong answer) to 5, as the judges' lower median.

    Each of `judge_names` rates by its label probabilities on `benchmark` if it has them, and is
    otherwise prompted through `judges`. A rating's value is None if any judge fails.
    """
    ratings_by_judge = []
    for judge_name in judge_names:
        teacher = judges.target_pool.get_judge(judge_name, judges.project_root)
        ratings = rate_by_label_probability(benchmark, cases, teacher, judges.generation_client)
        ratings_by_judge.append(ratings or _rate_by_prompt(benchmark, cases, judges, judge_name))
    return list(map(_combine_ratings, zip(*ratings_by_judge, strict=True)))


def _combine_ratings(ratings: Sequence[Rating]) -> Rating:
    """Return the lower median of `ratings`, with their distinct reasons joined and redacted.

    Its value is None if that of any of `ratings` is.
    """
    reason = SECRETS.redact_text("; ".join(dict.fromkeys(rating.reason for rating in ratings)))
    values = [rating.value for rating in ratings if rating.value is not None]
    return Rating(median_low(values) if len(values) == len(ratings) else None, reason)


def _rate_by_prompt(
    benchmark: Benchmark, cases: Sequence[Case], judges: JudgeClient, judge_name: str
) -> list[Rating]:
    """Prompt the judge `judge_name` to rate each of `cases` from 1 to 5, and return the ratings.

    1 means that the case's answer is wrong; 5 that it is right, and that the question is natural
    and relevant to `benchmark`. A judge's error gives a rating whose value is None.
    """
    variables = {"description": benchmark.description, "system": benchmark.system}
    introduction = fill_placeholders(load_recipe(benchmark).prompts.rating, variables.get)
    scale_lines = "".join(f"\n{step}: {meaning}" for step, meaning in RATING_SCALE.items())
    instructions = f"{introduction}\nRate each pair:{scale_lines}"
    judge_questions = []
    for case in cases:
        case_text = (
            f"Question: {quote_text(case.question)}\nAnswer: {quote_text(as_text(case.answer))}"
        )
        judge_questions.append(
            JudgeQuestion(instructions, f"{case_text}\nWhich rating fits?", tuple(RATING_SCALE))
        )
    _, judgements = judges.request_judgements(judge_name, judge_questions, 0)
    return [
        Rating(None, judgement.error)
        if judgement.error
        else Rating(int(judgement.choice), judgement.reason or RATING_SCALE[judgement.choice])
        for judgement in judgements
    ]


def rate_by_label_probability(
    benchmark: Benchmark, cases: Sequence[Case], teacher: Target, client: GenerationClient
) -> list[Rating] | None:
    """Rate each of `cases` from 1 to 5 by how probable the model `teacher` finds its label.

    The prompt is that of `benchmark`, sent through `client`. The most probable label gets 5. Return
    None if `teacher` cannot score labels without generating a reply, or if `benchmark` has no label
    check or fewer than two labels.
    """
    label_check = benchmark.label_check
    can_score_labels = teacher.capabilities.scores_labels_without_reply
    if not (can_score_labels and label_check and len(benchmark.labels) > 1):
        return None
    margin_check = MarginCheck(name="label", path=label_check.path)
    known_cases = (*benchmark.all_cases, *benchmark.examples)
    label_request = margin_check.prepare_request(Request((), 1), known_cases)
    requests = [
        replace(
            benchmark.build_request(case),
            labels=label_request.labels,
            label_key=label_request.label_key,
            max_new_tokens=0,
            is_timed=False,
        )
        for case in cases
    ]
    replies = client.generate_replies(teacher, requests)
    return [
        _rate_reply(margin_check.project_case(case), reply)
        for case, reply in zip(cases, replies, strict=True)
    ]


def _rate_reply(case: Case, reply: Reply) -> Rating:
    """Rate `case` by the probability of its label in `reply`, relative to the top label's.

    The top label gets 5, half its probability 4, a quarter 3, and less 1. Without probabilities,
    the rating's value is None.
    """
    probabilities = reply.label_probabilities
    if not probabilities:
        return Rating(None, reply.error or "the teacher gave no probabilities")
    top_label = max(probabilities, key=probabilities.__getitem__)
    label_probability = get_expected_probability(case, probabilities)
    value = next(
        rating_value
        for rating_value, min_ratio in _MIN_PROBABILITY_RATIOS.items()
        if label_probability >= min_ratio * probabilities[top_label]
    )
    reason = f"the teacher gives its label {label_probability:.0%}"
    if value != MAX_RATING:
        reason += f", and {top_label} {probabilities[top_label]:.0%}"
    return Rating(value, reason, label_probability)
