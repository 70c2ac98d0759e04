"""Generates synthetic cases with a teacher model in rounds, and rejects the invalid ones."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import compress
from random import Random

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks.labels import describe_shape_mismatch, get_expected_labels
from ubench_tasks.curation.label_confidence import LabelConfidenceFilter
from ubench_tasks.curation.near_duplicates import NearDuplicateIndex
from ubench_tasks.curation.paraphrases import ParaphraseIndex
from ubench_tasks.curation.question_prompts import build_question_prompt
from ubench_tasks.curation.recipe import PLACEHOLDER, Recipe, find_inconsistent_slots, find_words
from ubench_tasks.curation.scenario_grid import GridCell, ScenarioGrid
from ubench_tasks.data.loader import build_cases
from ubench_tasks.parsing.json_values import find_json_object
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.parsing.words import split_words
from ubench_tasks.records import Case, Message, Reply, Request
from ubench_tasks.redaction import SECRETS
from ubench_tasks.targets import Target, adapt_messages
from ubench_tasks.targets.generation_client import GenerationClient

_MAX_ROUND_SIZE = 24
_MAX_EMPTY_ROUNDS = 6
_MAX_QUESTION_TOKENS = 160
_PLACEHOLDER_PROBABILITY = 0.5
_REPETITION_NGRAM_LENGTH = 6
"""An n-gram of this many words occurs twice only if the teacher is repeating itself."""
_PREAMBLE_OR_TEMPLATE = re.compile(
    r"(?i)^(sure|certainly|here('s| is))\b.*:|\b(style|it mentions):|\[[\w ]+\]|[{}]"
)


@dataclass(frozen=True)
class _Draft:
    """A question that has no answer yet. One from a log has no `cell` and no `instruction`."""

    question: str
    cell: GridCell | None = None
    instruction: str = ""


class CaseSynthesizer:
    """Generates cases for a benchmark from a recipe or from logged messages.

    The teacher writes the questions, and the answers that do not follow from the recipe.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        recipe: Recipe,
        teacher: Target,
        client: GenerationClient,
        examples: Sequence[Case],
    ) -> None:
        """Prepare to generate cases for `benchmark` from the generation spec `recipe`.

        `client` calls the model `teacher`, which sees `examples` as few-shot turns. The examples
        and the benchmark's cases are indexed, so that duplicates and paraphrases of them are
        rejected.
        """
        self._benchmark = benchmark
        self._recipe = recipe
        self._teacher = teacher
        self._client = client
        self._examples = examples
        self._grid = ScenarioGrid(recipe)
        self._near_duplicates = NearDuplicateIndex()
        self._paraphrases = ParaphraseIndex()
        self._confidence_filter = LabelConfidenceFilter(benchmark, teacher, client, examples)
        existing_answers = (case.answer for case in (*benchmark.examples, *benchmark.cases))
        self._answer_template = next(existing_answers, None)
        self.rejection_counts: Counter[str] = Counter()
        benchmark_cases = (*benchmark.all_cases, *benchmark.candidate_examples, *benchmark.examples)
        for case in (*benchmark_cases, *examples):
            self._register_question(case.question)
            self._paraphrases.add_text(case.question)

    def add_resumed_case(self, case: Case) -> None:
        """Register `case`, which an earlier run generated, so that it is not generated again.

        It is added to the near-duplicate and paraphrase indexes, and counted towards the coverage
        of its topic and writing style.
        """
        self._register_question(case.question)
        self._record_accepted_case(case)

    def iter_rounds(
        self, case_count: int, seed: int, first_round: int, log_messages: Sequence[str] | None
    ) -> Iterator[list[Case]]:
        """Yield the accepted cases of each round of generation, until there are `case_count`.

        The questions come from `log_messages` unless it is None, and otherwise from the teacher. It
        stops early when the messages run out, or after 6 consecutive empty rounds of the teacher.
        `seed` and the round number, from `first_round` on, seed the random choices.
        """
        unused_messages = list(log_messages or ())
        Random(seed).shuffle(unused_messages)
        remaining_count = case_count
        round_number = first_round
        empty_round_count = 0
        while remaining_count > 0:
            # Some drafts will be rejected, so request more than are needed.
            round_size = min(_MAX_ROUND_SIZE, 2 * remaining_count + 2)
            if log_messages is None and empty_round_count < _MAX_EMPTY_ROUNDS:
                drafts = self._generate_drafts(round_size, Random(f"{seed} {round_number}"))
            elif unused_messages:
                drafts = list(map(_Draft, unused_messages[:round_size]))
                del unused_messages[:round_size]
            else:
                return
            new_drafts = [draft for draft in drafts if self._register_question(draft.question)]
            self._count_rejections("near duplicate", len(drafts) - len(new_drafts))
            valid_cases = self._answer_drafts(new_drafts, seed, round_number)
            accepted_cases = self._filter_cases(valid_cases)[:remaining_count]
            for case in accepted_cases:
                self._record_accepted_case(case)
            remaining_count -= len(accepted_cases)
            round_number += 1
            empty_round_count = 0 if accepted_cases else empty_round_count + 1
            yield accepted_cases

    def _record_accepted_case(self, case: Case) -> None:
        """Add the question of the synthetic `case` to the index that detects paraphrases.

        The case is also counted towards the coverage of its topic and writing style.
        """
        self._paraphrases.add_text(case.question)
        self._grid.add_case(case)

    def _count_rejections(self, reason: str, count: int = 1) -> None:
        """Add `count` rejections for `reason`. A reason with no rejections is not listed."""
        if count:
            self.rejection_counts[reason] += count

    def _register_question(self, question: str) -> bool:
        """Add `question` to the near-duplicate index, and return whether it was new.

        Entities that the generation spec lists are replaced by placeholders first, so a question
        that differs only in those is not new.
        """
        for slot in self._recipe.slots.values():
            question = slot.replace_with_placeholder(question)
        group_count = len(self._near_duplicates)
        return self._near_duplicates.find_group(question) == group_count

    def _filter_cases(self, cases: list[Case]) -> list[Case]:
        """Return the `cases` that are novel and whose label the teacher model is confident of.

        A case is not novel if its question paraphrases a known one. Each removed case is counted in
        `rejection_counts`.
        """
        novelty_flags = self._paraphrases.check_novelty([case.question for case in cases])
        novel_cases = list(compress(cases, novelty_flags))
        self._count_rejections("paraphrase", len(cases) - len(novel_cases))
        confidence_flags = self._confidence_filter.check_confidence(novel_cases)
        confident_cases = list(compress(novel_cases, confidence_flags))
        self._count_rejections("low label confidence", len(novel_cases) - len(confident_cases))
        return confident_cases

    def _prepare_request(self, request: Request) -> Request:
        """Return `request` with its secrets redacted and its messages adapted to the teacher."""
        messages = [Message(role, SECRETS.redact_text(text)) for role, text in request.messages]
        return replace(request, messages=adapt_messages(self._teacher, messages))

    def _generate_drafts(self, request_count: int, rng: Random) -> list[_Draft]:
        """Ask the teacher model for `request_count` test questions, and return the usable ones.

        Each is for one of the least covered pairs of topic and writing style, and comes with that
        pair and its prompt. Unusable ones are counted as rejections. `rng` picks the few-shot
        examples, and which entity values in a question are replaced by placeholders.
        """
        cells = self._grid.choose_cells(request_count, rng)
        shuffled_examples = rng.sample(self._examples, len(self._examples))
        description = self._benchmark.description or self._benchmark.system
        requests = []
        for cell in cells:
            messages = build_question_prompt(
                self._recipe, description, cell, shuffled_examples, rng
            )
            requests.append(self._prepare_request(Request(messages, _MAX_QUESTION_TOKENS)))
        replies = self._client.generate_replies(self._teacher, requests)
        drafts = []
        for cell, request, reply in zip(cells, requests, replies, strict=True):
            question = _extract_unquoted_text(reply)
            if rejection_reason := _validate_reply(reply) or _validate_question(question):
                self._count_rejections(rejection_reason)
                continue
            for slot in self._recipe.slots.values():
                use_placeholder = rng.random() < _PLACEHOLDER_PROBABILITY
                if use_placeholder and len(find_words(question, slot.words)) == 1:
                    question = slot.replace_with_placeholder(question)
            drafts.append(_Draft(question, cell, request.question))
        return drafts

    def _answer_drafts(self, drafts: Sequence[_Draft], seed: int, round_number: int) -> list[Case]:
        """Answer each question of `drafts`, and return the valid ones as cases.

        An answer is derived from the question's scenario if possible, and otherwise requested from
        the teacher model, unless the benchmark's cases have no answers. Cases record `seed` and
        `round_number`. Invalid ones are counted as rejections.
        """
        derived_answers = list(map(self._derive_answer, drafts))
        requests_by_index = {
            index: self._prepare_request(self._benchmark.build_request(Case("", draft.question)))
            for index, draft in enumerate(drafts)
            if derived_answers[index] is None and self._answer_template is not None
        }
        replies = self._client.generate_replies(self._teacher, list(requests_by_index.values()))
        replies_by_index = dict(zip(requests_by_index, replies, strict=True))
        cases = []
        for index, draft in enumerate(drafts):
            reply = replies_by_index.get(index)
            answer = derived_answers[index] if reply is None else self._parse_answer(reply)
            case = self._build_case(draft, answer, seed, round_number)
            reply_error = None if reply is None else _validate_reply(reply)
            if rejection_reason := reply_error or self._validate_case(case, draft):
                self._count_rejections(rejection_reason)
            else:
                cases.append(case)
        return cases

    def _derive_answer(self, draft: _Draft) -> object:
        """Return the answer to the question `draft` if no model is needed, and otherwise None.

        If the benchmark's answers are strings, it is the label of the scenario for which the
        question was generated. If they are objects with only label and entity keys, it has that
        label and the first value of each entity in the question, or "". A logged question has no
        scenario, and gives None.
        """
        slots = self._recipe.slots
        label = self._recipe.scenarios[draft.cell.scenario].label if draft.cell else None
        template = self._answer_template
        if isinstance(template, str):
            return label
        if not (label and isinstance(template, dict) and template.keys() <= {"label", *slots}):
            return None
        return {
            key: label if key == "label" else next(iter(slots[key].find_values(draft.question)), "")
            for key in template
        }

    def _parse_answer(self, reply: Reply) -> object:
        """Return the answer in the teacher model's `reply`, without its reasoning.

        It is the JSON object found in the reply if the benchmark's answers are objects, and
        otherwise the text.
        """
        reply_text = strip_reasoning(reply.text)
        if isinstance(self._answer_template, dict):
            return find_json_object(reply_text).fields
        return reply_text

    def _build_case(self, draft: _Draft, answer: object, seed: int, round_number: int) -> Case:
        """Return a case with the question of `draft`, `answer` and its provenance.

        The tags are the draft's scenario and style, if any, and "near-miss" for a scenario that is
        worded like another label. It also records the teacher model, its instruction, `seed`,
        `round_number`, and the source: "synth" or "logs".
        """
        tags = list(draft.cell or ())
        if draft.cell and self._recipe.scenarios[draft.cell.scenario].near_miss:
            tags.append("near-miss")
        row = {
            "question": draft.question,
            "answer": answer,
            "teacher": self._teacher.name,
            "tags": tags,
            "asked": draft.instruction or None,
            "source": "synth" if draft.cell else "logs",
            "seed": seed,
            "round": round_number,
        }
        [case] = build_cases([(row, "")])
        return case

    def _validate_case(self, case: Case, draft: _Draft) -> str | None:
        """Return the reason to reject the synthetic `case`, or None if it is valid.

        Its answer must be structured like those of the examples, and have the label of the topic
        for which the question `draft` was generated, if that has one. The question must have at
        most one value for each entity type, and only known entity placeholders that agree with the
        answer. Every check of the benchmark must be able to score it.
        """
        if describe_shape_mismatch(case.answer, self._answer_template, "the answer"):
            return "the answer does not have the examples' structure"
        scenario_names = [draft.cell.scenario] if draft.cell else self._recipe.scenarios
        allowed_labels = {
            normalize_value(self._recipe.scenarios[name].label) for name in scenario_names
        }
        allows_any_label = "" in allowed_labels
        if not (allows_any_label or allowed_labels.issuperset(get_expected_labels(case) or [""])):
            return "the answer has another label"
        slots = self._recipe.slots.values()
        if any(len(slot.find_values(case.question)) > 1 for slot in slots):
            return "several values for one slot"
        valid_placeholders = {slot.placeholder for slot in slots}
        has_unknown_placeholder = set(PLACEHOLDER.findall(case.question)) - valid_placeholders
        if has_unknown_placeholder or find_inconsistent_slots(case, self._recipe.slots):
            return "placeholders disagree"
        for check in self._benchmark.checks:
            if validation_error := check.fault(case):
                return validation_error
        return None


def _extract_unquoted_text(reply: Reply) -> str:
    """Return the text of `reply` without its reasoning and surrounding quotation marks."""
    return strip_reasoning(reply.text).strip('"\u201c\u201d ')


def _validate_reply(reply: Reply) -> str | None:
    """Return why the teacher's `reply` is unusable, or None if it is usable.

    It is unusable if it is an error, is truncated, contains a secret or is empty.
    """
    if reply.error:
        return f"error: {SECRETS.redact_text(reply.error)}"
    if reply.finish_reason == "length":
        return "truncated"
    if SECRETS.find_secrets(reply.text):
        return "contains a secret"
    return None if _extract_unquoted_text(reply) else "empty"


def _validate_question(question: str) -> str | None:
    """Return why `question` is not a plausible user message, or None if it is one.

    It is rejected for a preamble such as "Sure, here is:", for template text, or for repeating six
    words.
    """
    if _PREAMBLE_OR_TEMPLATE.search(question):
        return "contains a preamble or template text"
    words = split_words(question.casefold(), keep_punctuation=False)
    ngrams = [
        tuple(words[start : start + _REPETITION_NGRAM_LENGTH])
        for start in range(len(words) - _REPETITION_NGRAM_LENGTH + 1)
    ]
    return "it repeats itself" if len(set(ngrams)) < len(ngrams) else None
