"""The generation spec of a benchmark: the grid of scenarios and styles for synthetic cases."""

import re
from collections.abc import Iterable, Mapping, Sequence

from pydantic import Field

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks.labels import LabelCheck, get_expected_labels
from ubench_tasks.files.validation import StrictModel, Text, TextList
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case

PLACEHOLDER = re.compile(r"\b_[A-Z]+_\b")


class Scenario(StrictModel):
    """A situation that synthetic questions describe, and the label that they should get."""

    about: str
    label: Text | None = None
    near_miss: bool = False


class Slot(StrictModel):
    """An answer field that repeats an entity from the question: `placeholder` or one of `words`."""

    placeholder: str
    words: TextList = []

    @property
    def prompt_words(self) -> list[str]:
        """The entities that a generated question may mention: `words`, or else the placeholder."""
        return self.words or [self.placeholder]

    def replace_with_placeholder(self, text: str) -> str:
        """Return `text` with each of `self.words` replaced by `self.placeholder`.

        They match at word boundaries and in any letter case.
        """
        return _compile_word_pattern(self.words).sub(self.placeholder, text)

    def find_values(self, text: str) -> list[str]:
        """Return the distinct occurrences of `self.placeholder` and `self.words` in `text`.

        They match at word boundaries and in any letter case, and are spelled as in `text`.
        """
        return find_words(text, [self.placeholder, *self.words])


class TeacherPrompts(StrictModel):
    """The templates of the prompts that are sent to a teacher."""

    system: str = (
        "You write test messages for this application: {description}\n"
        "Write as the person who sends the message. Write only the message, in new words each time."
    )
    request: str = "Write a message in which {about}. Style: {style}.{mention}"
    mention: str = " It mentions: {words}."
    rating: str = "You review the data of a benchmark about this behaviour: {description}\n{system}"


class Recipe(StrictModel):
    """The contents of a benchmark's `recipe` files."""

    scenarios: dict[str, Scenario] = {}
    styles: dict[str, str] = Field(
        default={
            "plain": "one or two plain sentences",
            "terse": "very few words",
            "rambling": "chatty, with needless detail",
            "misspelt": "hasty, with typing mistakes",
            "indirect": "it only implies the point",
            "negated": "it also says what is not the case",
            "past": "it tells of something that happened earlier",
            "third-party": "it is about somebody else",
        },
        min_length=1,
    )
    slots: dict[str, Slot] = {}
    prompts: TeacherPrompts = Field(default_factory=TeacherPrompts)


def load_recipe(benchmark: Benchmark) -> Recipe:
    """Return the spec for generating synthetic cases, merged from `benchmark`'s `recipe` files.

    A later file replaces top-level keys of an earlier one. Omitted scenarios (situations to write
    about) are derived from the cases' labels, and omitted slots (entity fields) from placeholders
    such as `_P_` in their answers.
    """
    recipe = Recipe()
    for recipe_path in benchmark.recipe:
        document = YamlDocument(recipe_path)
        overrides = Recipe.parse_data(document.data, document.locate)
        recipe = recipe.model_copy(
            update={key: getattr(overrides, key) for key in overrides.model_fields_set}
        )
    cases = (*benchmark.examples, *benchmark.cases)
    has_label_check = any(isinstance(check, LabelCheck) for check in benchmark.checks)
    labels = {
        label
        for case in cases
        if has_label_check or isinstance(case.answer, dict)
        for label in get_expected_labels(case)
    }
    scenarios = recipe.scenarios or _build_default_scenarios(sorted(labels))
    slots = recipe.slots or infer_slots(cases)
    return recipe.model_copy(update={"scenarios": scenarios, "slots": slots})


def _build_default_scenarios(labels: list[str]) -> dict[str, Scenario]:
    """Return, by name, two situations per label for which synthetic questions are generated.

    One is plain. The other is a near miss, which has the label but is worded like the next of
    `labels`; a sole label has none. With no labels, there is one generic scenario, "any".
    """
    if not labels:
        return {"any": Scenario(about="the application has its usual work to do")}
    scenarios = {
        label: Scenario(about=f"the right label is {label}", label=label) for label in labels
    }
    for label, next_label in zip(labels, labels[1:] + labels[:1], strict=True):
        if label != next_label:
            scenarios[f"{label}-like-{next_label}"] = Scenario(
                about=f"the right label is {label}, though its words suggest {next_label}",
                label=label,
                near_miss=True,
            )
    return scenarios


def infer_slots(cases: Iterable[Case]) -> dict[str, Slot]:
    """Return a slot, by field name, for each answer field whose value is a placeholder like `_P_`.

    A slot is an answer field that repeats an entity from the question. One such answer in `cases`
    suffices.
    """
    slots: dict[str, Slot] = {}
    for case in cases:
        if not isinstance(case.answer, dict):
            continue
        for slot_name, value in case.answer.items():
            if slot_name not in slots and isinstance(value, str) and PLACEHOLDER.fullmatch(value):
                slots[slot_name] = Slot(placeholder=value)
    return slots


def find_inconsistent_slots(case: Case, slots: Mapping[str, Slot]) -> list[str]:
    """Return the names of the `slots` whose value in the answer of `case` is inconsistent.

    A slot is an answer field that repeats an entity from the question. Its value must occur in the
    question, and be the slot's placeholder if the question has that.
    """
    if not isinstance(case.answer, dict):
        return []
    slot_names = []
    for slot_name, slot in slots.items():
        value = case.answer.get(slot_name)
        if not isinstance(value, str):
            continue
        placeholders_agree = (slot.placeholder in case.question) == (value == slot.placeholder)
        if not placeholders_agree or normalize_value(value) not in normalize_value(case.question):
            slot_names.append(slot_name)
    return slot_names


def find_words(text: str, words: Sequence[str]) -> list[str]:
    """Return the distinct `words` that occur in `text` at word boundaries, as `text` spells them.

    Letter case is ignored.
    """
    matches = _compile_word_pattern(words).findall(text)
    return list({word.lower(): word for word in matches}.values())


def _compile_word_pattern(words: Sequence[str]) -> re.Pattern[str]:
    """Return a case-insensitive pattern that matches any of `words` at word boundaries.

    With no words, it never matches.
    """
    alternatives = "|".join(map(re.escape, words)) or "(?!)"
    return re.compile(rf"(?i)\b(?:{alternatives})\b")
