"""A property test: an edit through the page changes the edited value's bytes, and no others."""

import json
import random
import re

import pytest

from ubench_tasks import load

pytestmark = pytest.mark.slow

SEED_COUNT = 60
TEXT_FRAGMENTS = [
    *("no", "007", "a: b", "#1", '"', "'", ",", ";", "\\", "\n", "é", "😀", "=1+1", "- x", "|"),
    *("  ", "\t", "word", "}", "]", "\u2028", "null", "*a", "\n\n  # deep"),
]
START_MARKER, END_MARKER = "\x01", "\x02"
"""They enclose the span of a generated file that the edit may change."""


def generate_text(rng):
    return "".join(rng.choices(TEXT_FRAGMENTS, k=rng.randint(1, 5))).strip() or "x"


def generate_jsonl(rows, rng, mark_span):
    key_aliases = rng.choice([{}, {"question": "Query", "answer": "EXPECTED"}])
    for row_index, row in enumerate(rows):
        colon, comma = rng.choice([(":", ","), (": ", ", "), (" : ", " ,  ")])
        entry_texts = [
            f'"{key_aliases.get(key, key)}"{colon}{mark_span(row_index, key, json.dumps(value))}'
            for key, value in row.items()
        ]
        yield mark_span(row_index, "", f'{{{comma.join(entry_texts)}{comma}"Weight"{colon}1.50}}\n')
        yield rng.choice(["", "", "\n"])


def generate_csv(rows, rng, mark_span):
    separator = rng.choice(",;\t")
    yield rng.choice(["", "Our cases\n\n"]) + separator.join(["ID", "Input", "Expected", "Note\n"])
    for row_index, row in enumerate(rows):
        cell_formats = {key: rng.choice(['"{}"', "{}", " {}"]) for key in row}
        cells = [
            mark_span(row_index, key, cell_formats[key].format(value)) for key, value in row.items()
        ]
        note_cell = rng.choice(['"two\nlines, ""quoted"""', "", "1.50"])
        yield mark_span(row_index, "", separator.join([*cells, note_cell]) + "\n")
        yield rng.choice(["", "", "\n", separator * 3 + "\n"])


def generate_yaml(rows, rng, mark_span):
    indent = rng.choice(["", "  "])
    yield "# above\n---\n" + ("cases:  # all of them\n" if indent else "")
    for row_index, row in enumerate(rows):
        yield rng.choice(["", f"{indent}# on its own line\n", "\n"])
        if rng.random() < 0.3:
            entry_texts = (
                f"{key}:  {mark_span(row_index, key, repr(value))}" for key, value in row.items()
            )
            yield mark_span(row_index, "", f"{indent}- {{ {' , '.join(entry_texts)} }}  # flow\n")
            continue
        entry_lines = []
        for key, value in row.items():
            body = f"\n{indent}      {value}"
            scalar_text = rng.choice(
                [value, repr(value), f"{value}   # why", f"|- # why{body}", f">-{body}"]
            )
            entry_lines.append(f"{key}:  {mark_span(row_index, key, scalar_text)}\n")
        yield mark_span(row_index, "", f"{indent}- " + f"{indent}  ".join(entry_lines))
    yield "# below\n"


FILE_GENERATORS = {"jsonl": generate_jsonl, "csv": generate_csv, "yaml": generate_yaml}


def add_random_bom_and_line_endings(text, rng):
    text = text.replace("\n", rng.choice(["\n", "\r\n"]))
    return rng.choice(["", "\ufeff"]) + text


def strip_markers(marked_text):
    return re.sub(f"[{START_MARKER}{END_MARKER}]", "", marked_text).encode()


def assert_only_marked_span_changed(marked_text, new_bytes):
    """Compare `new_bytes` with `marked_text`, and return the marked span's old and new text."""
    prefix, old_span, suffix = re.split(f"[{START_MARKER}{END_MARKER}]", marked_text)
    assert new_bytes.startswith(prefix.encode())
    assert new_bytes.endswith(suffix.encode())
    new_span = new_bytes[len(prefix.encode()) : len(new_bytes) - len(suffix.encode())]
    return old_span, new_span.decode()


@pytest.mark.parametrize("file_format", FILE_GENERATORS)
def test_case_edit_changes_only_edited_bytes(file_format, open_form, write_benchmark, project):
    case_path = project / f"cases.{file_format}"
    write_benchmark(checks=["equals"], data={"test": case_path.name})
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        rows = [
            {"id": f"c{index}", "question": f"q {index}", "answer": f"a {index}"}
            for index in range(3)
        ]
        edited_index = rng.randrange(3)
        action = rng.choice(["question", "answer", "question", "remove", "add", "block"])
        edited_key = action if action in rows[0] else ""

        def mark_span(row_index, key, text, edited_span=(edited_index, edited_key)):
            return f"{START_MARKER}{text}{END_MARKER}" if (row_index, key) == edited_span else text

        marked_text = "".join(FILE_GENERATORS[file_format](rows, rng, mark_span))
        marked_text = add_random_bom_and_line_endings(marked_text, rng)
        old_bytes = strip_markers(marked_text)
        case_path.write_bytes(old_bytes)
        edited_row = rows[edited_index]
        new_text = generate_text(rng)

        if edited_key:
            editor = open_form(f"/benchmark/mine/case?id={edited_row['id']}")
            response = editor.submit(action="save", **{edited_key: new_text})
            edited_row[edited_key] = new_text
        elif action == "add":
            editor = open_form("/benchmark/mine/case")
            response = editor.submit(action="add", question=new_text, answer="new")
            rows.append({"question": new_text, "answer": "new"})
        else:
            response = open_form("/benchmark/mine", "/cases", edited_index).submit(action=action)
            rows.remove(edited_row)

        assert response.status_code == 303, (seed, response.text)
        new_bytes = case_path.read_bytes()
        loaded_cases = [(case.question, case.answer) for case in load("mine").cases]
        assert loaded_cases == [(row["question"], row["answer"]) for row in rows], seed
        if action in ("add", "block"):
            remaining_bytes = iter(new_bytes)  # The old bytes must be a subsequence of the new.
            assert all(byte in remaining_bytes for byte in old_bytes), seed
        else:
            old_span, new_span = assert_only_marked_span_changed(marked_text, new_bytes)
            if edited_key:
                assert ("# why" in old_span) == ("# why" in new_span), seed
            else:
                assert new_span == "", seed
        if b"\r\n" in old_bytes:
            assert new_bytes.count(b"\n") == new_bytes.count(b"\r\n"), seed


def test_prompt_edit_changes_only_edited_bytes(open_form, write_benchmark):
    benchmark_path = write_benchmark()
    for seed in range(SEED_COUNT):
        rng = random.Random(seed)
        edited_key = rng.choice(["system", "prompt", "examples"])
        new_text = generate_text(rng)

        def generate_scalar(key, indent, rng=rng, edited_key=edited_key):
            scalar_text = rng.choice(
                ["old", "'old'  # why", f"|  # why\n{indent}old", f">-\n{indent}old"]
            )
            return f"{START_MARKER}{scalar_text}{END_MARKER}" if key == edited_key else scalar_text

        marked_text = add_random_bom_and_line_endings(
            "# above\n---\nname:   mine\ngroups: [ a,b ]  # after a flow list\n\n"
            f"system: {generate_scalar('system', '    ')}\n# between\ndata: {{test: mine.jsonl}}\n"
            f"examples:\n- question: {generate_scalar('examples', '     ')}\n"
            "  answer: { label: a } # right\n"
            "checks:\n    - label\n    # ours\n"
            f"    - criterion: {generate_scalar('prompt', ' ' * 8)}\n",
            rng,
        )
        benchmark_path.write_bytes(strip_markers(marked_text))

        if edited_key == "prompt":
            response = open_form("/benchmark/mine", "/judge").submit(prompt=new_text)
        else:
            form = open_form("/benchmark/mine/prompt")
            example_field = f"example.{form.fields['examples']}.question"
            field_name = "system" if edited_key == "system" else example_field
            response = form.submit("/benchmark/mine/prompt", **{field_name: new_text})

        assert response.status_code == 303, (seed, response.text)
        old_span, new_span = assert_only_marked_span_changed(
            marked_text, benchmark_path.read_bytes()
        )
        assert ("# why" in old_span) == ("# why" in new_span), seed
        benchmark = load("mine")
        loaded_texts = {
            "system": benchmark.system,
            "prompt": benchmark.checks[1].text,
            "examples": benchmark.examples[0].question,
        }
        assert loaded_texts[edited_key].strip() == new_text, seed
