"""Ties an application's saved replies to the files that it had read when it generated them."""

from collections.abc import Mapping

from ubench_tasks.user_code.tracking import FileRecord, FileTracker

_DECLARED_PREFIX = "declared:"
MAX_GENERATIONS = 20
"""How many earlier states of the inputs are tried, so that undoing an edit restores replies."""


class InputManifest:
    """The input files of the replies that the cache or a journal keeps for one target.

    `generation` is part of each reply's key. A changed input starts a new generation.
    """

    def __init__(
        self,
        tracker: FileTracker,
        stored_records: Mapping[int, list[FileRecord]],
        declared_digests: Mapping[str, str],
    ) -> None:
        """Set `generation`, the number of the current state of an application's input files.

        `stored_records` lists the files read in each earlier generation. The latest recent one
        whose files are unchanged according to `tracker` is selected, or else a new number.
        `declared_digests` has the digest, by path, of each file in the `app_source` directories,
        whether opened or not.
        """
        self._tracker = tracker
        self._declared_records = {
            (project_path, _DECLARED_PREFIX + file_digest)
            for project_path, file_digest in declared_digests.items()
        }
        recent_generations = sorted(stored_records, reverse=True)[:MAX_GENERATIONS]
        valid_generations = (
            generation
            for generation in recent_generations
            if self._are_inputs_current(stored_records[generation])
        )
        self.generation = next(valid_generations, max(recent_generations, default=-1) + 1)
        self._next_log_index = len(tracker.log)
        self._earlier_signatures = dict(tracker.log[: self._next_log_index])

    def _are_inputs_current(self, records: list[FileRecord]) -> bool:
        """Return whether the files in `records`, (path, signature) pairs, are still unchanged.

        Files that the application itself writes are ignored. A file added to or removed from the
        declared `app_source` directories counts as a change.
        """
        output_paths = self._tracker.find_outputs(records)
        stored_inputs = {record for record in records if record[0] not in output_paths}
        stored_declared = {
            record for record in stored_inputs if record[1].startswith(_DECLARED_PREFIX)
        }
        current_declared = {
            record for record in self._declared_records if record[0] not in output_paths
        }
        if stored_declared != current_declared:
            return False
        return all(map(self._tracker.is_current, stored_inputs - stored_declared))

    def take_new_records(self) -> list[FileRecord]:
        """Return the (path, signature) records of the files accessed since the previous call.

        The first call also returns the declared `app_source` files, and those read before this
        manifest was created. The caller must store them under `generation` before the next reply.
        """
        new_records = self._tracker.log[self._next_log_index :]
        self._next_log_index += len(new_records)
        if self._earlier_signatures:
            # What the process read before this run may still be in use, unless it was read again.
            for project_path, _ in new_records:
                self._earlier_signatures.pop(project_path, None)
            new_records += self._earlier_signatures.items()
            self._earlier_signatures = {}
        new_records += self._declared_records
        self._declared_records = set()
        return new_records
