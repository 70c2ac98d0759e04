"""Examples are edited as fields, and are moved with all of their keys."""

from copy import replace

import pytest
from case_files import FORMATTERS, for_each_format

from ubench_tasks import load
from ubench_tasks.benchmarks.editing import EditablePrompt, build_prompt_changes

PROMPT_URL = "/benchmark/mine/prompt"
EXAMPLES = [
    {"id": "e0", "question": "first", "answer": "a", "tags": ["x"], "source": "log 0"},
    {"question": "second", "answer": "b", "turns": ["more"]},
    {"id": "e2", "question": "third", "answer": "a", "source": "log 2", "context": "c"},
]


@pytest.fixture
def write_examples(write_benchmark, project):
    def write_examples(rows, file_format="jsonl"):
        write_benchmark(examples={"file": f"examples.{file_format}"})
        file_path = project / f"examples.{file_format}"
        file_path.write_text(FORMATTERS[file_format](rows))
        return file_path

    return write_examples


def save_order(form, order, **fields):
    keys = form.fields["examples"].split()
    ordered_keys = (keys[item] if isinstance(item, int) else item for item in order)
    return form.submit(PROMPT_URL, examples=" ".join(ordered_keys), **fields)


def get_field_name(form, index, name):
    return f"example.{form.fields['examples'].split()[index]}.{name}"


def get_questions():
    return [example.question for example in load("mine").examples]


@for_each_format
def test_reorder_moves_whole_rows(write_examples, open_form, file_format):
    file_path = write_examples(EXAMPLES, file_format)
    examples = load("mine").examples
    original_lines = sorted(file_path.read_text().splitlines())
    assert save_order(open_form(PROMPT_URL), [2, 0, 1]).status_code == 303
    assert load("mine").examples == (examples[2], examples[0], examples[1])
    if file_format != "json":  # The commas of a JSON list do not move.
        assert sorted(file_path.read_text().splitlines()) == original_lines


@for_each_format
def test_optimizer_reorder_moves_whole_rows(write_examples, file_format):
    write_examples(EXAMPLES, file_format)
    benchmark = load("mine")
    prompt = replace(EditablePrompt.from_benchmark(benchmark), examples=benchmark.examples[::-1])
    build_prompt_changes(benchmark, prompt).commit(lambda: None)
    assert load("mine").examples == benchmark.examples[::-1]


def test_inline_example_moves_with_its_comments(write_benchmark, open_form):
    first_item = "  # about one\n  - question: one  # short\n    answer: a\n"
    second_item = "  - {question: two, answer: b}  # flow\n"
    file_path = write_benchmark()
    template = file_path.read_text() + "examples:  # all\n%s%s# end\n"
    file_path.write_text(template % (first_item, second_item))
    save_order(open_form(PROMPT_URL), [1, 0])
    assert file_path.read_text() == template % (second_item, first_item)


@for_each_format
def test_text_of_example_is_not_parsed(write_examples, open_form, file_format):
    write_examples(EXAMPLES, file_format)
    form = open_form(PROMPT_URL)
    original = load("mine").examples[0]
    texts = {"question": "Order #12: late", "answer": "1.10"}
    form.submit(
        PROMPT_URL,
        **{get_field_name(form, 0, field_name): text for field_name, text in texts.items()},
    )
    assert load("mine").examples[0] == replace(original, **texts)


@pytest.mark.parametrize(("text", "expected"), [("1.5", 1.5), ("1.10", "1.10")])
def test_numeric_example_keeps_typed_spelling(write_examples, open_form, text, expected):
    write_examples([{"question": "first", "answer": 2}])
    form = open_form(PROMPT_URL)
    form.submit(PROMPT_URL, **{get_field_name(form, 0, "answer"): text})
    assert load("mine").examples[0].answer == expected


def test_first_example_is_added_to_benchmark_file(write_benchmark, open_form):
    write_benchmark()
    texts = {"question": "Order #12", "answer": "1.10", "other_keys": '{"context": "a: b"}'}
    save_order(
        open_form(PROMPT_URL),
        ["new1"],
        **{f"example.new1.{field_name}": text for field_name, text in texts.items()},
    )
    [example] = load("mine").examples
    assert example.question == "Order #12"
    assert example.answer == "1.10"
    assert example.fields == {"context": "a: b"}


def test_removal_of_all_examples_keeps_blocked_example(write_benchmark, open_form):
    file_path = write_benchmark(examples=[EXAMPLES[0], EXAMPLES[1] | {"block": True}])
    save_order(open_form(PROMPT_URL), [])
    assert get_questions() == []
    assert "second" in file_path.read_text()


def test_edit_merges_with_reorder_and_addition_on_disk(write_examples, open_form):
    write_examples(EXAMPLES)
    form = open_form(PROMPT_URL)
    write_examples([{"question": "added", "answer": "a"}, *EXAMPLES[::-1]])
    save_order(form, [0, 2], **{get_field_name(form, 0, "question"): "edited"})
    assert get_questions() == ["added", "third", "edited"]


def test_edit_of_example_removed_on_disk_is_rejected(write_examples, open_form):
    write_examples(EXAMPLES)
    form = open_form(PROMPT_URL)
    write_examples(EXAMPLES[1:])
    assert form.submit(PROMPT_URL, **{get_field_name(form, 0, "answer"): "c"}).status_code == 409


def test_removal_of_example_changed_on_disk_is_rejected(write_examples, open_form):
    write_examples(EXAMPLES)
    form = open_form(PROMPT_URL)
    write_examples([EXAMPLES[0] | {"answer": "c"}, *EXAMPLES[1:]])
    assert save_order(form, [1, 2]).status_code == 409


def test_form_with_300_examples_is_saved(write_examples, open_form):
    write_examples([{"question": f"example {index}", "answer": "a"} for index in range(300)])
    assert save_order(open_form(PROMPT_URL), range(299, -1, -1)).status_code == 303
    assert get_questions()[0] == "example 299"
