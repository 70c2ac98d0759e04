"""Builds the few-shot prompts that ask a teacher to write a question."""

from collections.abc import Sequence
from random import Random

from ubench_tasks.checks.labels import get_expected_labels
from ubench_tasks.curation.recipe import Recipe, find_words
from ubench_tasks.curation.scenario_grid import GridCell
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, Message
from ubench_tasks.templating.placeholders import fill_placeholders

_SHARED_EXAMPLE_COUNT = 3
_SLOT_MENTION_PROBABILITY = 0.4


def build_question_prompt(
    recipe: Recipe, description: str, cell: GridCell, examples: Sequence[Case], rng: Random
) -> tuple[Message, ...]:
    """Return the messages that ask a teacher model to write one test question.

    `cell` names its scenario and style, and `recipe` has their descriptions and the prompt
    templates. `description` describes the application. A few of `examples` become few-shot turns;
    `rng` picks the last, and the entities to mention.
    """
    messages = [
        Message(
            "system", fill_placeholders(recipe.prompts.system, {"description": description}.get)
        )
    ]
    for example in _select_examples(recipe, cell.scenario, examples, rng):
        messages += _build_example_turn(recipe, example)
    slot_words = [
        rng.choice(slot.prompt_words)
        for slot in recipe.slots.values()
        if rng.random() < _SLOT_MENTION_PROBABILITY
    ]
    situation = recipe.scenarios[cell.scenario].about
    messages.append(_build_instruction(recipe, situation, cell.style, slot_words))
    return tuple(messages)


def _select_examples(
    recipe: Recipe, scenario_name: str, examples: Sequence[Case], rng: Random
) -> list[Case]:
    """Return up to 4 few-shot `examples` for generating a question of the scenario `scenario_name`.

    `recipe` maps the scenario to its label, and examples with that label come first. The first 3
    are fixed, so that a model can cache the prompt prefix. `rng` draws the last, preferably one
    tagged with the scenario.
    """
    label = normalize_value(recipe.scenarios[scenario_name].label)
    ranked_examples = sorted(examples, key=lambda case: label not in get_expected_labels(case))
    shared_examples = ranked_examples[:_SHARED_EXAMPLE_COUNT]
    remaining_examples = ranked_examples[_SHARED_EXAMPLE_COUNT:]
    candidates = (
        [case for case in remaining_examples if scenario_name in case.tags]
        or [case for case in remaining_examples if label in get_expected_labels(case)]
        or remaining_examples
    )
    return [*shared_examples, *rng.sample(candidates, min(len(candidates), 1))]


def _build_example_turn(recipe: Recipe, example: Case) -> list[Message]:
    """Return a request to write a question like `example`, and that question as the reply.

    The request describes the scenario and style in `recipe` that `example` is tagged with, or else
    its label. Placeholders such as `_P_` in the question are replaced by entity words from
    `recipe`, which the request mentions.
    """
    question = example.question
    slot_words = []
    for slot in recipe.slots.values():
        question = question.replace(slot.placeholder, Random(example.id).choice(slot.prompt_words))
        slot_words += find_words(question, slot.prompt_words)
    situations = (recipe.scenarios[tag].about for tag in example.tags if tag in recipe.scenarios)
    situation = next(situations, None)
    if not situation:
        situation = f"the right label is {' or '.join(get_expected_labels(example)) or 'any'}"
    style_name = next((tag for tag in example.tags if tag in recipe.styles), "")
    instruction = _build_instruction(recipe, situation, style_name, slot_words)
    return [instruction, Message("assistant", question)]


def _build_instruction(
    recipe: Recipe, situation: str, style_name: str, slot_words: Sequence[str]
) -> Message:
    """Return the user message that requests a test question about `situation`.

    `recipe` has the prompt templates and the writing styles; an unknown `style_name` selects its
    first style. The question must mention `slot_words`, if any.
    """
    mention = ""
    if slot_words:
        mention = fill_placeholders(recipe.prompts.mention, {"words": ", ".join(slot_words)}.get)
    default_style = next(iter(recipe.styles.values()))
    style = recipe.styles.get(style_name, default_style)
    variables = {"about": situation, "style": style, "mention": mention}
    return Message("user", fill_placeholders(recipe.prompts.request, variables.get))
