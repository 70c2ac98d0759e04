"""Forms that edit files: their parsing, conflict detection, and validation before saving.

A form sends each field NAME together with `was_NAME`, its text when the page was loaded.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated

from fastapi import Depends, Form, Request
from pydantic import AfterValidator
from starlette.datastructures import FormData

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import require_editable
from ubench_tasks.data.editing.transaction import EditConflictError, FileTransaction
from ubench_tasks.web.auth import MAX_REQUEST_BYTES
from ubench_tasks.web.catalog import Catalog

EDIT_LOCK = threading.Lock()
"""Held while a request edits files."""
ORIGINAL_PREFIX = "was_"
_MAX_FORM_FIELDS = 100_000


class FieldConflictError(EditConflictError):
    """Fields were changed both in a form and on disk. `disk_texts` has them as on disk."""

    def __init__(self, disk_texts: Mapping[str, str]) -> None:
        """Create the error for fields that were changed both in a submitted form and on disk.

        `disk_texts` has the file's current text of each such field, by name.
        """
        super().__init__("this was changed on disk too, so nothing was saved; choose a version")
        self.disk_texts = disk_texts


class EditForm(dict[str, str]):
    """The submitted text of each field by name, including the `was_` fields."""

    def get_original(self, field_name: str) -> str:
        """Return the text that `field_name` had when the page was loaded, or "" if unknown."""
        return self.get(ORIGINAL_PREFIX + field_name, "")

    def get_section(self, prefix: str) -> EditForm:
        """Return a form with the fields directly under `prefix`, which is removed from their names.

        `prefix` ends with a dot, as in "example.KEY.". The fields' original texts are included.
        """
        field_names = self._names_by_prefix.get(prefix, ())
        return EditForm({name.replace(prefix, "", 1): self[name] for name in field_names})

    @cached_property
    def _names_by_prefix(self) -> dict[str, list[str]]:
        """The form's field names, by their part up to and including the last dot.

        A field that stores the value at page load is grouped without its `ORIGINAL_PREFIX`.
        """
        names_by_prefix: dict[str, list[str]] = {}
        for field_name in self:
            section_name = field_name.removeprefix(ORIGINAL_PREFIX).rpartition(".")[0]
            names_by_prefix.setdefault(f"{section_name}.", []).append(field_name)
        return names_by_prefix

    def get_edited_fields(self, field_names: Iterable[str]) -> dict[str, str]:
        """Return the submitted text of each of `field_names` that the user has edited.

        Surrounding whitespace is ignored in the comparison with the text at page load.
        """
        return {
            name: self[name]
            for name in field_names
            if name in self and self[name].strip() != self.get_original(name).strip()
        }

    def get_validated_edits(self, disk_texts: Mapping[str, str]) -> dict[str, str]:
        """Return the submitted text of each field of `disk_texts` that the user has edited.

        `disk_texts` has each field's current text in the file. Raise `FieldConflictError` if an
        edited field has changed there too.
        """
        edited_texts = self.get_edited_fields(disk_texts)
        self.check_conflicts({name: disk_texts[name] for name in edited_texts})
        return edited_texts

    def check_conflicts(self, disk_texts: Mapping[str, str]) -> None:
        """Raise `FieldConflictError` if a field has changed on disk since the page was loaded.

        `disk_texts` has the current text in the file of each field to check. A text that equals the
        submitted one is no conflict.
        """
        conflicting_texts = {}
        for field_name, disk_text in disk_texts.items():
            form_texts = (self.get_original(field_name).strip(), self.get(field_name, "").strip())
            if normalize_newlines(disk_text).strip() not in form_texts:
                conflicting_texts[field_name] = disk_text
        if conflicting_texts:
            raise FieldConflictError(conflicting_texts)


def normalize_newlines(text: str) -> str:
    """Return `text` with each line ending as a line feed. Browsers submit them as CRLF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


async def _parse_form_data(request: Request) -> FormData:
    """Return the parsed form of `request`, allowing 100,000 fields and 4 MB per part.

    These limits have no effect if the route has a `Form` parameter, as FastAPI has then parsed the
    form already.
    """
    return await request.form(max_fields=_MAX_FORM_FIELDS, max_part_size=MAX_REQUEST_BYTES)


async def _parse_edit_form(request: Request) -> EditForm:
    """Return the text fields of the form of `request`, with normalized line endings."""
    form_data = await _parse_form_data(request)
    return EditForm(
        {
            name: normalize_newlines(text)
            for name, text in form_data.items()
            if isinstance(text, str)
        }
    )


FormDataDep = Annotated[FormData, Depends(_parse_form_data)]
EditFormDep = Annotated[EditForm, Depends(_parse_edit_form)]
NormalizedText = Annotated[str, AfterValidator(normalize_newlines)]
FormField = Annotated[NormalizedText, Form()]
"""A form field that has the name of its parameter."""


@contextmanager
def edit_benchmark(
    catalog: Catalog, benchmark_name: str
) -> Iterator[tuple[Benchmark, FileTransaction]]:
    """Yield the benchmark `benchmark_name` and a transaction for its files, under the edit lock.

    The transaction is committed on exit. Nothing is saved, and `UbenchError` is raised, if the
    benchmark is read-only, if its files have changed meanwhile, or if it would no longer load.
    """
    with EDIT_LOCK:
        benchmark, content_hash = catalog.load_file(catalog.get_path(benchmark_name))
        require_editable(benchmark)
        transaction = FileTransaction()
        yield benchmark, transaction
        if catalog.load_file(benchmark.path).content_hash != content_hash:
            raise EditConflictError(
                "the files have just been changed elsewhere, so nothing was saved"
            )
        transaction.commit(lambda: catalog.load_file(benchmark.path))
