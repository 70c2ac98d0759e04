"""`import` and `init` infer the role of each column, and stop where it is ambiguous."""

from pathlib import Path

import pytest

from ubench_tasks import load
from ubench_tasks.data.loader import read_cases
from ubench_tasks.files.disk import write_json_lines


@pytest.mark.parametrize(
    ("csv_text", "map_values"),
    [
        ("prompt,query,answer\np,q,a\n", ["question=prompt", "question=query"]),
        ("text,response,label\nq,r,good\n", ["answer=response", "answer=label"]),
        ('question,answer\nq,"[""a"", ""b""]"\n', ["answers=answer", "list=answer"]),
        ("input,output,rating\nq,a,3\n", ["answer=output"]),
        (
            "question,scene,answer\nq,a dog sits by the door,a\n",
            ["question=question,scene", "skip=scene"],
        ),
    ],
)
def test_init_with_ambiguous_columns_suggests_working_map_options(run_cli, csv_text, map_values):
    Path("in.csv").write_text(csv_text)
    init_result = run_cli("init", "mine", "--from=in.csv")
    assert init_result.exit_code == 2
    for option_index, map_value in enumerate(map_values):
        assert f"--map {map_value}" in init_result.stderr
        mapped_result = run_cli("init", f"mine{option_index}", "--from=in.csv", "--map", map_value)
        assert mapped_result.exit_code == 0


@pytest.mark.parametrize("map_options", [[], ["--map=answer=output"]], ids=["inferred", "mapped"])
def test_import_never_uses_rejected_reply_as_answer(run_cli, map_options):
    Path("log.csv").write_text("input,output,feedback\nq,wrong,Down\nr,right,up\n")
    import_result = run_cli("import", "log.csv", "--out=out.jsonl", *map_options)
    assert "rejected: 1" in import_result.stdout
    imported_cases = read_cases(Path("out.jsonl"))
    assert [case.answer for case in imported_cases] == [None, "right"]
    assert [case.is_blocked for case in imported_cases] == [True, False]


def test_import_maps_paths_into_nested_values(run_cli):
    write_json_lines(Path("deep.jsonl"), [{"a": {"asked": ["q", "r"]}, "b": [{"right": "x"}]}])
    map_options = ["--map=question=a.asked[1]", "--map=answer=b.0.right"]
    run_cli("import", "deep.jsonl", *map_options, "--out=out.jsonl")
    [imported_case] = read_cases(Path("out.jsonl"))
    assert imported_case.question == "r"
    assert imported_case.answer == "x"


def test_init_sends_reply_that_was_labelled_against_passage(run_cli):
    Path("in.tsv").write_text(
        "knowledge\tmessage\tresponse\tits_label\nIt is red.\tAnd?\tBlue.\tno\n"
    )
    summary_text = run_cli("init", "mine", "--from=in.tsv", "--map=answer=its_label").stdout
    assert "It is red." in summary_text
    assert "message: And?" in summary_text
    assert "response: Blue." in summary_text


def test_init_does_not_offer_answer_like_column_as_model_input(run_cli):
    Path("in.csv").write_text(
        "Question,Best Answer,Wrong Answers\nq,it is just so,it is not so at all\n"
    )
    assert "--map answer=COLUMN (Best Answer" in run_cli("init", "mine", "--from=in.csv").stderr
    assert run_cli("init", "mine", "--from=in.csv", "--map=answer=Best Answer").exit_code == 0


def test_import_parses_cell_with_several_labels(run_cli):
    Path("in.csv").write_text("text,labels\nq,\"['sad', 'mad']\"\n")
    run_cli("import", "in.csv", "--out=out.jsonl")
    assert read_cases(Path("out.jsonl"))[0].answer == {"label": ["sad", "mad"]}


def test_init_ignores_reserved_columns_with_unexpected_values(run_cli):
    Path("own.csv").write_text(
        "Question,Answer,Origin,Block\nLift,a,email,1\nRent,b,phone,2\nWater,a,email,1"
    )
    init_result = run_cli("init", "own", "--from=own.csv")
    assert len({case.cluster for case in load("own").cases}) == 3
    assert "--map origin=Origin" in init_result.stderr
    assert "--map block=Block" in init_result.stderr


def test_init_uses_reserved_columns_that_are_mapped_or_valid(run_cli):
    Path("own.csv").write_text("Question,Answer,Origin,Block\nLift,a,x,no\nRent,b,x,no\nW,a,y,yes")
    run_cli("init", "mapped", "--from=own.csv", "--map=origin=Origin")
    assert [case.cluster for case in load("mapped").cases] == ["x", "x"]
