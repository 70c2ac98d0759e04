"""`ubench import` reads lm-eval tasks and Unitxt cards."""

import json
from pathlib import Path

import pytest

from ubench_tasks.data.loader import read_cases

DOCUMENTS = [
    {"q": "Which is a tree?", "options": ["cod", "oak"], "gold": 1, "subject": "plants"},
    {"q": "Which swims?", "options": ["cod", "oak"], "gold": 0, "subject": "animals"},
]
LOADER_SOURCE = (
    f"import datasets\ndef load(**_): return {{'test': datasets.Dataset.from_list({DOCUMENTS})}}"
)
TASK_HEADER = (
    "task: quiz\ncustom_dataset: !function data.load\ntest_split: test\ndoc_to_text: 'Q: {{q}}'\n"
)
OUTPUT_OPTIONS = ["--out=out.jsonl", "--overwrite"]


def read_imported_pairs():
    return [(case.question, case.answer) for case in read_cases(Path("out.jsonl"))]


@pytest.mark.parametrize(
    ("task_yaml", "expected_pair"),
    [
        (
            "output_type: multiple_choice\ndoc_to_choice: options\ndoc_to_target: gold",
            ("Q: Which is a tree?\nA. cod\nB. oak", "B"),
        ),
        (
            "doc_to_target: '{{options[gold]}}'\ndescription: 'On {{subject}}. '",
            ("On plants. Q: Which is a tree?", "oak"),
        ),
        (
            "output_type: multiple_choice\ndoc_to_choice: [A, AB]\ndoc_to_target: gold",
            ("Q: Which is a tree?\nA. A\nB. AB", "B"),
        ),
    ],
    ids=["multiple choice", "generation", "choices that resemble letters"],
)
def test_import_reads_and_filters_an_lm_eval_task(run_cli, task_yaml, expected_pair):
    Path("quizzes").mkdir()
    Path("quizzes/data.py").write_text(LOADER_SOURCE)
    Path("quizzes/quiz.yaml").write_text(TASK_HEADER + task_yaml)
    import_command = ["import", "lm-eval:quiz", "--include-path=quizzes", *OUTPUT_OPTIONS]
    for filter_option in ("--where=subject=plants", "--matching=TREE"):
        assert run_cli(*import_command, filter_option).exit_code == 0
        assert read_imported_pairs() == [expected_pair]
    assert "unknown split 'dev'" in run_cli(*import_command, "--split=dev").stderr


def test_import_reads_and_filters_a_unitxt_card(run_cli):
    card = {
        "__type__": "task_card",
        "loader": {"__type__": "load_from_dictionary", "data": {"test": DOCUMENTS}},
        "task": {
            "__type__": "task",
            "input_fields": {"q": "str", "subject": "str"},
            "reference_fields": {"gold": "int"},
            "metrics": [],
        },
        "templates": [
            {
                "__type__": "input_output_template",
                "instruction": "Pick.",
                "input_format": "{q}",
                "output_format": "{gold}",
            }
        ],
    }
    Path("catalog/cards").mkdir(parents=True)
    Path("catalog/cards/quiz.json").write_text(json.dumps(card))
    import_options = ["--include-path=catalog", *OUTPUT_OPTIONS]

    import_result = run_cli("import", "unitxt:quiz", "--where=subject=animals", *import_options)
    assert import_result.exit_code == 0
    assert read_imported_pairs() == [("Pick.\nWhich swims?", "0")]

    rejected_result = run_cli("import", "unitxt:cards.no_such_card", *import_options)
    assert "cannot load this dataset" in rejected_result.stderr
