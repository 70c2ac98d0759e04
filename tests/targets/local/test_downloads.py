"""Downloads through huggingface_hub's own client, from a mock hub on loopback."""

import errno
import hashlib
import json
import logging
import os
import socket

import pytest
from aiohttp import web
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http
from saved_models import CHAT_TEMPLATE, save_model

from ubench_tasks import UbenchError, open_target
from ubench_tasks.files.download_errors import explain_download_errors
from ubench_tasks.targets.local.hub import download_snapshot
from ubench_tasks.targets.local.loader import load_tokenizer
from ubench_tasks.targets.local.model_files import find_model_files

COMMIT = "a" * 40
REPOSITORY = "example/tiny"
FILES = {
    "config.json": b"{}",
    "model.safetensors": b"weights",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
    "onnx/config.json": b"{}",
}


async def serve_repository(request):
    """Answer `request` as the hub does for a repository that contains `FILES`."""
    if "/tree/" in request.path:
        tree_entries = [
            {
                "type": "file",
                "path": file_path,
                "size": len(file_content),
                "oid": hashlib.sha1(file_content).hexdigest(),
            }
            for file_path, file_content in FILES.items()
        ]
        return web.json_response(tree_entries)
    if "/resolve/" not in request.path:
        return web.json_response({"id": REPOSITORY, "sha": COMMIT})
    file_content = FILES[request.path.partition(f"{COMMIT}/")[2]]
    headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(file_content).hexdigest()}"'}
    return web.Response(body=file_content, headers=headers)


def build_failing_handler(status_code, error_code=""):
    """Return a handler that fails with `status_code` and the hub's `error_code`."""

    async def send_error(request):
        return web.Response(status=status_code, headers={"X-Error-Code": error_code})

    return send_error


@pytest.fixture
def use_hub(serve_handler, monkeypatch, tmp_path):
    """Return a function that points huggingface_hub at a handler or a URL, with an empty cache."""

    def use_hub(handler_or_url):
        url = handler_or_url if isinstance(handler_or_url, str) else serve_handler(handler_or_url)
        file_url = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", file_url)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    use_hub(serve_repository)
    _http.close_session()
    yield use_hub
    _http.close_session()


def get_error_message(name=REPOSITORY, revision=None):
    """Return the message of the error with which the download of `name` fails."""
    with pytest.raises(UbenchError) as error_info:
        download_snapshot(name, revision)
    return str(error_info.value)


def test_download_works_with_the_large_timeout_of_a_caching_proxy(use_hub, monkeypatch):
    """httpcore2 2.19.0 raises OverflowError when it opens a connection with this timeout."""
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert (download_snapshot(REPOSITORY, None) / "model.safetensors").read_bytes() == b"weights"
    # The download above may reuse a connection that was opened with a short timeout.
    _http.close_session()
    url = file_download.hf_hub_url(REPOSITORY, "config.json", revision=COMMIT)
    assert file_download.get_hf_file_metadata(url, timeout=1_500_000_000).commit_hash == COMMIT


def test_named_chat_templates_are_downloaded_and_identify_the_model(use_hub):
    assert set(open_target(REPOSITORY).files.list_by_role()) == {
        "model/config.json",
        "model/model.safetensors",
        "model/additional_chat_templates/tool_use.jinja",
    }


def test_model_without_named_chat_templates_gives_no_warning(use_hub, monkeypatch, caplog):
    monkeypatch.delitem(FILES, "additional_chat_templates/tool_use.jinja")
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    download_snapshot(REPOSITORY, None)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_cached_model_opens_offline(use_hub, monkeypatch):
    snapshot_directory = download_snapshot(REPOSITORY, None)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_snapshot(REPOSITORY, None) == snapshot_directory


def test_template_of_a_processor_is_used_if_the_tokenizer_has_none(tmp_path):
    model_directory = save_model(tmp_path / "model", template=None)
    (model_directory / "chat_template.json").write_text(
        json.dumps({"chat_template": CHAT_TEMPLATE})
    )
    assert (
        load_tokenizer(find_model_files(str(model_directory), None, None)).chat_template
        == CHAT_TEMPLATE
    )


@pytest.mark.parametrize(
    ("status", "error_code", "expected"),
    [
        (404, "RepoNotFound", "no such directory, and no such repository at http://127.0.0.1"),
        (403, "GatedRepo", "is gated; request access at"),
        (404, "RevisionNotFound", "has no revision 'v2'"),
        (403, "", "answered 403 Forbidden for the revision 'v2'"),
    ],
)
def test_error_names_the_response_of_the_hub(use_hub, status, error_code, expected):
    use_hub(build_failing_handler(status, error_code))
    assert expected in get_error_message(revision="v2")


def test_error_names_a_failed_connection(use_hub, monkeypatch):
    monkeypatch.setattr(_http.time, "sleep", lambda seconds: None)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        use_hub(url)
        assert f"the connection to {url} failed" in get_error_message()


def test_error_names_offline_mode(use_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "offline mode is on; unset HF_HUB_OFFLINE" in get_error_message()


@pytest.mark.parametrize(
    ("code", "expected"),
    [(errno.ENOSPC, "is full; free space"), (errno.EROFS, "the cache is not writable")],
)
def test_error_names_a_storage_failure(use_hub, monkeypatch, code, expected):
    def fail_to_write(incomplete_path, *arguments, **options):
        raise OSError(code, os.strerror(code), str(incomplete_path))

    monkeypatch.setattr(file_download, "_download_to_tmp_and_move", fail_to_write)
    assert expected in get_error_message()


def test_internal_error_names_the_library_and_not_the_hub(use_hub, monkeypatch):
    monkeypatch.setattr(file_download, "_download_to_tmp_and_move", None)
    assert get_error_message() == (
        "cannot load the model 'example/tiny': "
        "huggingface_hub raised TypeError: 'NoneType' object is not callable"
    )


@pytest.mark.parametrize("name", ["./models/tuend", "models/tuend"])
def test_mistyped_path_suggests_the_directory(use_hub, project, name):
    use_hub(build_failing_handler(404, "RepoNotFound"))
    (project / "models" / "tuned").mkdir(parents=True)
    error_message = get_error_message(name)
    assert "there is no such directory" in error_message
    assert error_message.endswith("did you mean the directory models/tuned?")


def test_file_path_is_not_reported_as_missing_repository(use_hub, project):
    use_hub(build_failing_handler(404, "RepoNotFound"))
    (project / "model.gguf").touch()
    assert "it is a file" in get_error_message("model.gguf")


def test_error_keeps_cause_and_suggests_hosted_model_spelling(use_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UbenchError, match=r"offline mode is on.*did you mean openai:gpt-oss-20b"):
        open_target("openai/gpt-oss-20b")


def test_missing_adapter_is_reported_by_its_own_name(use_hub, model_directory):
    with pytest.raises(UbenchError, match=r"adapter './tuned': there is no such directory"):
        open_target(model_directory, adapter="./tuned")


@pytest.mark.slow
def test_error_names_cause_wrapped_by_sentence_transformers(use_hub):
    from sentence_transformers import SentenceTransformer

    use_hub(build_failing_handler(403, "GatedRepo"))
    with (
        pytest.raises(UbenchError, match="embedding model 'example/tiny': the repository is gated"),
        explain_download_errors("embedding model", REPOSITORY),
    ):
        SentenceTransformer(REPOSITORY)


@pytest.mark.parametrize(
    ("name", "is_offline", "expected"),
    [
        (REPOSITORY, False, "doesn't exist on the Hub"),
        (REPOSITORY, True, "offline mode is on"),
        ("./exports/cases", False, "there is no such directory"),
    ],
)
def test_error_names_cause_for_dataset(use_hub, monkeypatch, name, is_offline, expected):
    import datasets

    use_hub(build_failing_handler(404, "RepoNotFound"))
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", constants.ENDPOINT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    with pytest.raises(UbenchError, match=expected), explain_download_errors("dataset", name):
        datasets.load_dataset(name)
