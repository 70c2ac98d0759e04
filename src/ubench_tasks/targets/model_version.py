"""Identifies the model behind a target, for the history, the journal and calibrations."""

import json

from ubench_tasks.config.options import MODEL_IDENTITY_OPTIONS
from ubench_tasks.records import hash_json
from ubench_tasks.records.result import ModelVersion
from ubench_tasks.records.serialization import serialize
from ubench_tasks.redaction import find_secret_values
from ubench_tasks.targets import Target, list_source_files
from ubench_tasks.targets.cache import open_cache
from ubench_tasks.targets.declared_identity import omit_directory_files


def is_storable_option(option_name: str, value: object) -> bool:
    """Return whether `value` of the option `option_name` may be saved to disk.

    It must be a string, number, list or tuple, so not None. A `base_url` with a query and an
    `extra_body` that contains a secret are excluded, as they may expose an API key.
    """
    if isinstance(value, str):
        if option_name.endswith("extra_body") and value and find_secret_values(json.loads(value)):
            return False
        return not (option_name.endswith("base_url") and "?" in value)
    return isinstance(value, int | float | list | tuple)


def compute_model_version(target: Target) -> ModelVersion:
    """Return the name, settings, endpoint and file digests of `target`, with two hashes of them.

    `version` identifies the model regardless of its name or revision, to group runs on a
    leaderboard. The other hash also covers the name and the source code, and decides whether an
    interrupted run's saved replies can be reused.
    """
    target_options = target.open_arguments.options
    settings = {
        option_name: target_options[option_name]
        for option_name in (*MODEL_IDENTITY_OPTIONS, "app_version")
        if is_storable_option(option_name, target_options.get(option_name))
    }
    source_contents: list[str | None] = [
        path.read_bytes().hex() for path in list_source_files(target)
    ]
    file_digests = {}
    cache_key = None
    identity = target.identity()
    if identity:
        with open_cache(identity) as reply_cache:
            file_digests = {
                role: file_digest
                for role, file_digest in reply_cache.file_digests.items()
                if not role.startswith("code/")
            }
            cache_key = reply_cache.identity_hash
    # A local model is identified by its files, whatever revision they came from, and float32 is
    # its default dtype.
    distinguishing_settings = {
        option_name: value
        for option_name, value in settings.items()
        if option_name != "revision" and (option_name, value) != ("dtype", "float32")
    }
    version = hash_json(
        [target.endpoint_id, distinguishing_settings | {"adapter": None}, file_digests]
    )
    description = {
        "name": target.name,
        "place": target.endpoint_id,
        "settings": settings,
        "files": omit_directory_files(identity, file_digests),
    }
    journal_key = hash_json([description, cache_key, *(source_contents or [None])])
    return ModelVersion(
        target.name, version, serialize(settings), target.endpoint_id, file_digests, journal_key
    )
