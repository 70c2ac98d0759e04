"""Other tools' files, from `ubench init --from` to a run. The contents are synthetic."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ubench_tasks import load, run


def format_rows(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def make_chat(*turns):
    return [{"role": role, "content": text} for role, text in turns]


ARC_QUESTION = {
    "stem": "Is oak a tree?",
    "choices": [{"label": "A", "text": "no"}, {"label": "B", "text": "yes"}],
}
SQUAD_PARAGRAPH = {
    "context": "The mill opens at ten.",
    "qas": [
        {
            "id": "s",
            "question": "When?",
            "answers": [{"text": "ten", "answer_start": 18}, {"text": "at ten"}],
        }
    ],
}
# The file's text, fragments of the first case's prompt, a correct reply, and the first check.
SOURCES_BY_FILE_NAME = {
    "alpaca.json": (
        json.dumps([{"instruction": "Reverse it.", "input": "pot", "output": "top"}]),
        ["Reverse it.\n\npot"],
        "top",
        "equals",
    ),
    "story.jsonl": (
        format_rows(
            *(
                {
                    "ID": nail_count,
                    "Body": f"A tin has {nail_count} nails.",
                    "Question": "How many?",
                    "Working": f"hidden {nail_count}",
                    "Answer": str(nail_count),
                }
                for nail_count in (3, 5)
            )
        ),
        ["A tin has 3 nails.", "How many?"],
        "So it is 3.",
        "number",
    ),
    "recorded.jsonl": (
        format_rows(
            {"query": "Which wall?", "response": "hidden", "reference": "north"},
            {"query": "Which door?", "response": "x", "ground_truth": "back"},
        ),
        ["Which wall?"],
        "north",
        "equals",
    ),
    "evals.jsonl": (
        format_rows(
            {
                "input": make_chat(("system", "One word."), ("user", "Is oak a tree?")),
                "ideal": ["yes", "it is"],
            }
        ),
        ["One word.", "Is oak a tree?"],
        "It is.",
        "contains",
    ),
    "tuning.jsonl": (
        format_rows(
            {
                "messages": make_chat(
                    ("user", "Hi"), ("assistant", "Hello"), ("user", "Oak?"), ("assistant", "tree")
                )
            }
        ),
        ["Hi", "Hello", "Oak?"],
        "tree",
        "equals",
    ),
    "sharegpt.json": (
        json.dumps(
            [
                {
                    "conversations": [
                        {"from": "human", "value": "Oak?"},
                        {"from": "gpt", "value": "tree"},
                    ]
                }
            ]
        ),
        ["Oak?"],
        "tree",
        "equals",
    ),
    "preference.jsonl": (
        format_rows({"prompt": "Oak?", "chosen": "tree", "rejected": "hidden"}),
        ["Oak?"],
        "tree",
        "equals",
    ),
    "lists.csv": ('question,answer\nSort 5 4,"[4, 5]"\n', ["Sort 5 4"], "[4,5]", "equals"),
    "worked.jsonl": (
        format_rows(
            {"question": "Ten hundreds?", "answer": "It is hidden.\n#### 1,000"},
            {"question": "Half of 6?", "answer": 3.0},
        ),
        ["Ten hundreds?"],
        "1000",
        "number",
    ),
    "sums.csv": ("question,answer\n1+1,2\n3-1,2\n2+3,5\n6-1,5\n", ["1+1"], "It is 2", "number"),
    "intent.csv": (
        "text,intent\nlights off,home\nring mum,call\n",
        ["- call\n- home", "lights off"],
        "home",
        "label",
    ),
    "long.csv": (
        "text,category\n"
        + "".join(f"m{index},{'x' * 60 if index % 2 else 'y'}\n" for index in range(4)),
        ["x" * 60],
        "y",
        "label",
    ),
    "arc.jsonl": (
        format_rows({"question": ARC_QUESTION, "answerKey": "B"}),
        ["Is oak a tree?\nA. no\nB. yes"],
        "B",
        "label",
    ),
    "mmlu.jsonl": (
        format_rows({"question": "2+2?", "choices": ["1", "4", "5"], "answer": 1}),
        ["A. 1\nB. 4\nC. 5"],
        "B",
        "label",
    ),
    "letters.csv": (
        "Question,A,B,Answer\nOak?,tree,fish,tree\n",
        ["A. tree\nB. fish"],
        "A",
        "label",
    ),
    "pairs.json": (
        json.dumps({"train": [["ring mum", "call"]], "test": [["lights off", "home"]]}),
        ["- call\n- home", "lights off"],
        "home",
        "label",
    ),
    "bare-pairs.json": (
        json.dumps([["Hallo du", "hello you"]]),
        ["Hallo du"],
        "hello you",
        "equals",
    ),
    "rasa.yml": (
        "nlu:\n- intent: go\n  examples: |\n    - to [Ede](city) now\n"
        "- synonym: x\n  examples: |\n    - y\n",
        ["to Ede now"],
        "go",
        "label",
    ),
    "big.json": (
        json.dumps(
            {
                "task_prefix": "Wet or dry?",
                "examples": [{"input": "Sand", "target_scores": {"wet": 0, "dry": 1}}],
            }
        ),
        ["Wet or dry?", "Sand"],
        "dry",
        "equals",
    ),
    "squad.json": (
        json.dumps({"version": "2", "data": [{"title": "Mill", "paragraphs": [SQUAD_PARAGRAPH]}]}),
        ["The mill opens at ten.", "When?"],
        "It opens at ten.",
        "contains",
    ),
    "keys.jsonl": (
        format_rows({"idx": 0, "question": "Oak?", "answers": ["tree", "plant"], "Tag": "oak"}),
        ["Oak?"],
        "plant",
        "contains",
    ),
    "quote.tsv": (
        'text\tintent\n"Fine" is too much\tbad\n"and so on\tbad\nthe end"\tgood\n',
        ['"Fine" is too much'],
        "bad",
        "label",
    ),
    "nli.csv": (
        "premise,hypothesis,gold_label\nIt rains.,It is wet.,entails\n",
        ["premise: It rains.\nhypothesis: It is wet."],
        "entails",
        "label",
    ),
    "promptfoo.csv": (
        "topic,__expected1,__expected2\nWhen?,icontains: Ten,not-contains: nine\n",
        ["When?"],
        "At ten.",
        "case_checks",
    ),
    "promptfoo.yaml": (
        'prompts: ["Yes or no: {{text}}"]\n'
        "defaultTest: {assert: [{type: starts-with, value: Y}]}\n"
        "tests:\n- vars: {text: Oak?, want: es}\n"
        "  assert: [{type: regex, value: '{{want}}$'}]\n",
        ["Yes or no: Oak?"],
        "Yes",
        "case_checks",
    ),
}


def write_source(file_name, newline=None):
    Path(file_name).write_text(SOURCES_BY_FILE_NAME[file_name][0], newline=newline)


def score_first_case(reply_text, check_name):
    benchmark_result = run("mine", lambda _, messages: reply_text, limit=1)["mine"]
    return benchmark_result.attempts[0].scores[check_name].value


@pytest.mark.parametrize("file_name", SOURCES_BY_FILE_NAME)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.slow
def test_init_sends_needed_columns_and_passes_only_correct_reply(run_cli, file_name, newline):
    _, prompt_fragments, correct_reply, check_name = SOURCES_BY_FILE_NAME[file_name]
    write_source(file_name, newline)

    init_result = run_cli("init", "mine", "--from", file_name)

    assert init_result.exit_code == 0, init_result.stderr
    benchmark = load("mine")
    messages = benchmark.build_messages(benchmark.cases[0])
    prompt_text = "\n".join(message.content for message in messages)
    for prompt_fragment in prompt_fragments:
        assert prompt_fragment in prompt_text
    assert "hidden" not in prompt_text
    assert prompt_fragments[-1].splitlines()[-1] in init_result.stdout
    assert score_first_case(correct_reply, check_name) is True
    assert score_first_case("5", check_name) is False


@pytest.mark.parametrize(
    "command", ["init mine --from=story.jsonl", "import story.jsonl --out=out.jsonl"]
)
def test_summary_names_role_of_each_column(run_cli, command):
    write_source("story.jsonl")
    summary_text = run_cli(*command.split()).stdout
    assert "question: from Question" in summary_text
    assert "context: from Body" in summary_text
    assert "number" in summary_text
    assert "ignored, and not sent to the model: Working" in summary_text


def test_import_with_split_reports_skipped_splits(run_cli):
    write_source("pairs.json")
    import_result = run_cli("import", "pairs.json", "--split=train", "--out=out.jsonl")
    assert "skipped: test" in import_result.stdout


def test_init_keeps_training_split(run_cli):
    write_source("pairs.json")
    run_cli("init", "mine", "--from=pairs.json")
    assert [case.answer for case in load("mine").load_split("train")] == ["call"]


def test_promptfoo_unsupported_assertion_is_reported_and_blocks_case(run_cli):
    Path("tests.csv").write_text("q,__expected\na,is-json\na,contains: x\nb,javascript: true\n")
    Path("config.yaml").write_text("prompts: ['Say {{q}}', other]\ntests: file://tests.csv\n")

    summary_text = run_cli("init", "mine", "--from=config.yaml").stdout

    assert "javascript (1)" in summary_text
    assert "only the first prompt" in summary_text
    benchmark = load("mine")
    assert [len(case.checks) for case in benchmark.cases] == [2]
    assert [case.question for case in benchmark.blocked_cases] == ["Say b"]


@pytest.mark.parametrize("key", ["options", "vars"])
@pytest.mark.parametrize(("value", "type_name"), [("fast", "str"), ("[a]", "list"), ("3", "int")])
def test_promptfoo_value_that_is_not_mapping_reports_file_and_line(run_cli, key, value, type_name):
    Path("config.yaml").write_text(
        f"prompts: [Hi]\ntests:\n- assert: [{{type: is-json}}]\n- {{assert: [], {key}: {value}}}\n"
    )
    init_result = run_cli("init", "mine", "--from=config.yaml")
    assert init_result.exit_code == 2
    assert f"config.yaml:4: `{key}` must be a mapping, got {type_name}" in init_result.stderr


def test_promptfoo_invalid_default_options_are_attributed_to_default_test(run_cli):
    Path("config.yaml").write_text("defaultTest: {options: fast}\ntests:\n- vars: {question: q}\n")
    init_result = run_cli("init", "mine", "--from=config.yaml")
    assert "config.yaml:3: `defaultTest.options` must be a mapping" in init_result.stderr


def run_with_root_call(radicand):
    tool_call = {"name": "math.root", "arguments": {"x": radicand}}
    return run("mine", lambda _: {"tool_calls": [tool_call]})


def test_bfcl_reads_expected_calls_from_answer_file(run_cli):
    parameters = {"type": "dict", "properties": {"x": {"type": "float"}, "unit": {"type": "any"}}}
    function = {"name": "math.root", "description": "A root.", "parameters": parameters}
    bfcl_row = {"id": "s0", "question": [make_chat(("user", "Root of 4?"))], "function": [function]}
    Path("simple.json").write_text(format_rows(bfcl_row))
    assert "possible_answer" in run_cli("init", "mine", "--from=simple.json").stderr

    answer_row = {"id": "s0", "ground_truth": [{"math.root": {"x": [4], "unit": ["", "none"]}}]}
    Path("possible_answer").mkdir()
    Path("possible_answer/simple.json").write_text(format_rows(answer_row))
    assert run_cli("init", "mine", "--from=simple.json").exit_code == 0
    assert run_with_root_call(4.0).verdict == "pass"
    assert run_with_root_call(2).verdict == "fail"


KEYS = st.sampled_from(
    [
        *("question", "input", "messages", "vars", "assert", "choices", "answer", "answers"),
        *("label", "context", "role", "content", "text", "function", "tests", "nlu"),
        *("examples", "target_scores"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, 1, "", "user", "a b c d e", "[1]"]),
    lambda items: st.lists(items, max_size=2) | st.dictionaries(KEYS, items, max_size=3),
    max_leaves=8,
)


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), min_size=1, max_size=2))
def test_import_of_arbitrary_json_succeeds_or_reports_error(run_cli, source_rows):
    Path("any.jsonl").write_text(format_rows(*source_rows))
    assert run_cli("import", "any.jsonl", "--out=out.jsonl", "--overwrite").exit_code in (0, 2)
