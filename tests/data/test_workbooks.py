"""Spreadsheets with several sheets, merged cells, number formats and errors."""

import zipfile

import pytest
from openpyxl import Workbook

from ubench_tasks import UbenchError, load, run
from ubench_tasks.data import tables
from ubench_tasks.data.loader import read_cases
from ubench_tasks.files.disk import MEGABYTE

HEADER = ["Question", "Answer", "Tags"]


@pytest.fixture
def workbook(write_benchmark, project):
    """Return a workbook with a header, for a benchmark that reads cases.xlsx."""
    (project / "cases.xlsx").touch()
    write_benchmark(data={"test": "cases.xlsx"}, checks=["label", "equals", "contains"])
    new_workbook = Workbook()
    new_workbook.active.append(HEADER)
    return new_workbook


def get_verdict(reply_text):
    return run("mine", lambda _: reply_text).verdict


def test_skipped_sheets_are_named_in_warnings(workbook, run_cli):
    workbook.active.append(["q", "a"])
    workbook.create_sheet("Other").append(["Frage", "Antwort"])
    hidden_sheet = workbook.create_sheet("Old")
    hidden_sheet.sheet_state = "hidden"
    hidden_sheet.append(HEADER)
    hidden_sheet.append(["stale", "b"])
    workbook.create_sheet("Empty")
    workbook.save("cases.xlsx")

    cases_result = run_cli("cases", "mine")

    assert len(cases_result.stdout.splitlines()) == 1
    skipped_titles = [warning.split("'")[1] for warning in cases_result.stderr.splitlines()]
    assert skipped_titles == ["Other", "Old"]


def test_merged_cells_line_breaks_and_number_formats_are_decoded(workbook):
    active_sheet = workbook.active
    for cells in (["one_x000D_\ntwo", 4.5, "money"], ["q", 4.5], ["r", 4.5]):
        active_sheet.append(cells)
        active_sheet.cell(active_sheet.max_row, 2).number_format = "0.00"
    active_sheet.merge_cells("C2:C3")
    workbook.save("cases.xlsx")

    loaded_cases = load("mine").cases

    assert loaded_cases[0].question == "one\ntwo"
    assert [case.tags for case in loaded_cases] == [("money",), ("money",), ()]
    assert get_verdict("4.5") == "pass"
    assert get_verdict("4.50") == "pass"
    assert get_verdict("4.51") == "fail"


@pytest.mark.parametrize("cell_value", ["#N/A", "=A2&A2"])
def test_cell_without_value_is_rejected(workbook, cell_value):
    workbook.active.append(["q", cell_value])
    workbook.save("cases.xlsx")
    with pytest.raises(UbenchError, match=r"\[Sheet\]:2: .* B2 "):
        load("mine")


def test_spreadsheet_error_in_csv_file_is_rejected(write_benchmark, project):
    (project / "cases.csv").write_text("question,answer\nq,#REF!\n")
    with pytest.raises(UbenchError, match=r"csv:2: .*#REF!"):
        load(write_benchmark(data={"test": "cases.csv"}))


def test_oversized_workbook_is_rejected_before_it_is_decompressed(project, monkeypatch):
    monkeypatch.setattr(tables, "MAX_DATA_BYTES", MEGABYTE)
    with zipfile.ZipFile(project / "cases.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2 * MEGABYTE)
    expected_error = r"cases.xlsx: .* decompresses to 2 MB, over the limit of 1 MB"
    with pytest.raises(UbenchError, match=expected_error):
        read_cases(project / "cases.xlsx")
