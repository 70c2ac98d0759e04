"""Rewrites the system prompt with `gepa`, from the reasons why training cases fail."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import TYPE_CHECKING

from ubench_tasks.benchmarks.benchmark import format_example_answer
from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records import Case, Message, Request, hash_json
from ubench_tasks.redaction import SECRETS
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.tuning.prompts.evaluator import BudgetExhaustedError, PromptEvaluator

if TYPE_CHECKING:
    from gepa.core.adapter import EvaluationBatch

_COMPONENT_NAME = "instruction"
_MAX_REWRITES = 12
_CASES_PER_REWRITE = 6
_CHARACTERS_PER_TOKEN = 3
_LOCAL_EXTRA_TOKENS = 256
_REMOTE_EXTRA_TOKENS = 1024
"""A rewrite may be this many tokens longer than the original, by the kind of teacher."""


def search_instructions(
    evaluator: PromptEvaluator, training_cases: Sequence[Case], teacher: Target, seed: int
) -> None:
    """Search for a better system prompt, which the model `teacher` writes from failing cases.

    The `gepa` optimizer, seeded with `seed`, tries up to 12 rewrites on those `training_cases` that
    are not few-shot examples; without any, nothing happens. The prompts accumulate in `evaluator`,
    and keep the examples of its best one. Raise `BudgetExhaustedError` if its budget runs out, and
    `UbenchError` if `teacher` fails.
    """
    import gepa

    initial_prompt = evaluator.best_candidate.prompt
    example_questions = {example.question for example in initial_prompt.examples}
    unseen_cases = [case for case in training_cases if case.question not in example_questions]
    if not unseen_cases:
        return
    adapter = _GepaAdapter(evaluator, teacher)
    gepa.optimize(
        {_COMPONENT_NAME: initial_prompt.system},
        unseen_cases,
        list(evaluator.validation.cases),
        adapter=adapter,
        reflection_lm=adapter.generate_reflection,
        reflection_minibatch_size=min(_CASES_PER_REWRITE, len(unseen_cases)),
        stop_callbacks=lambda state: bool(adapter.deferred_error) or state.i + 1 >= _MAX_REWRITES,
        logger=adapter,
        seed=seed,
    )
    if adapter.deferred_error:
        raise adapter.deferred_error


class _GepaAdapter:
    """Implements gepa's `GEPAAdapter` and `LoggerProtocol` with a `PromptEvaluator`."""

    propose_new_texts = None

    def __init__(self, evaluator: PromptEvaluator, teacher: Target) -> None:
        """Connect the `gepa` prompt optimizer to `evaluator`, starting from its best prompt.

        `evaluator` scores the system prompts, and the model `teacher` rewrites them.
        """
        self._evaluator = evaluator
        self._teacher = teacher
        self._initial_prompt = evaluator.best_candidate.prompt
        self.deferred_error: Exception | None = None

    def log(self, message: str) -> None:
        """Discard `message`, a log line of the `gepa` optimizer; the evaluator logs progress."""

    def evaluate(
        self, batch: list[Case], candidate: Mapping[str, str], capture_traces: bool = False
    ) -> EvaluationBatch:
        """Run the cases in `batch` under the system prompt `candidate["instruction"]`.

        Return their outcomes, scores and (case, outcome) trajectories for the `gepa` optimizer;
        `capture_traces` is ignored. If `batch` is the entire validation set, the evaluator also
        records the prompt as a candidate.
        """
        from gepa.core.adapter import EvaluationBatch

        prompt = replace(self._initial_prompt, system=candidate[_COMPONENT_NAME].strip())
        trials = self._evaluator.run_trials(prompt, batch)
        if tuple(batch) == self._evaluator.validation.cases:
            self._evaluator.evaluate_candidate("a rewritten instruction", prompt)
        case_scores = [trial.score for trial in trials]
        return EvaluationBatch(trials, case_scores, list(zip(batch, trials, strict=True)))

    def make_reflective_dataset(
        self,
        candidate: Mapping[str, str],
        eval_batch: EvaluationBatch,
        components_to_update: list[str],
    ) -> dict[str, list[dict[str, str]]]:
        """Return the feedback from which the teacher model rewrites the system prompt.

        Under the key "instruction", each case in `eval_batch` has its "Input", "Reply" and
        "Feedback": that it is right, or the failure reasons and a correct reply. `candidate` and
        `components_to_update`, which the `gepa` optimizer passes, are ignored.
        """
        feedback_records = []
        for case, trial in eval_batch.trajectories:
            feedback = "It is right."
            if trial.score < 1:
                feedback = f"{trial.failure_reasons}\nA right reply: {format_example_answer(case)}"
            user_message = self._evaluator.validation.build_case_turns(case)[-1].content
            feedback_records.append(
                {"Input": user_message, "Reply": trial.reply_text, "Feedback": feedback}
            )
        return {_COMPONENT_NAME: feedback_records}

    def generate_reflection(self, reflection_prompt: str) -> str:
        """Return the teacher model's rewrite of the system prompt, given `reflection_prompt`.

        Replies are cached. If the teacher fails or the budget is exhausted, return the initial
        system prompt and store the exception in `deferred_error`, because the `gepa` optimizer
        would swallow it and retry.
        """
        try:
            return self._get_cached_rewrite(reflection_prompt)
        except (UbenchError, BudgetExhaustedError) as error:
            self.deferred_error = error
            return self._initial_prompt.system

    def _get_cached_rewrite(self, reflection_prompt: str) -> str:
        """Return the teacher model's reply to `reflection_prompt`, cached in the search's state.

        A cache miss uses one call of the budget, which may raise `BudgetExhaustedError`, and saves
        the state file.
        """
        state = self._evaluator.state
        prompt_hash = hash_json(reflection_prompt)
        if prompt_hash not in state.rewrites:
            self._evaluator.spend_calls(1)
            state.rewrites[prompt_hash] = self._ask_teacher(reflection_prompt)
            state.save()
        return state.rewrites[prompt_hash]

    def _ask_teacher(self, reflection_prompt: str) -> str:
        """Return the teacher's reply to `reflection_prompt`, without reasoning or secrets.

        Return the initial system prompt if the reply is truncated. Raise `UbenchError` if it is an
        error.
        """
        initial_instruction = self._initial_prompt.system
        is_remote = self._teacher.capabilities.is_remote
        extra_tokens = _REMOTE_EXTRA_TOKENS if is_remote else _LOCAL_EXTRA_TOKENS
        max_new_tokens = len(initial_instruction) // _CHARACTERS_PER_TOKEN + extra_tokens
        request = Request(
            (Message("user", SECRETS.redact_text(reflection_prompt)),), max_new_tokens
        )
        reply = GenerationClient().generate_replies(self._teacher, [request])[0].redact_secrets()
        if reply.error:
            raise UbenchError(f"the teacher {self._teacher.name} failed: {reply.error}")
        return strip_reasoning(reply.text) if reply.finish_reason == "stop" else initial_instruction
