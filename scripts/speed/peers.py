"""The peers that the engine is timed against.

Each yields one generator per setting: a function from prompts and a token limit to reply texts.
"""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import Request, urlopen

import torch
from lm_eval.api.instance import Instance

CONTEXT_TOKENS_PER_SLOT = 1024


def iter_hf_generators(backend, batch_sizes):
    """Yield a generator that uses lm-eval's `backend` for each of `batch_sizes`."""
    for batch_size in batch_sizes:
        yield partial(_generate_with_hf, backend, batch_size)


def _generate_with_hf(backend, batch_size, prompts, max_new_tokens):
    """Return the greedy replies of `backend` to `prompts`."""
    backend.batch_size_per_gpu = batch_size
    settings = {"until": [], "max_gen_toks": max_new_tokens, "do_sample": False}
    requests = [Instance("generate_until", {}, (prompt, settings), 0) for prompt in prompts]
    return backend.generate_until(requests, disable_tqdm=True)


def iter_llama_generators(checkout, model_directory, settings):
    """Start a llama.cpp server for each of `settings` in turn, and yield a generator that uses it.

    A setting is a weight type followed by server arguments, such as `f16 -np 8`.
    """
    with TemporaryDirectory() as weights_directory:
        for setting in settings:
            weight_type, *server_arguments = setting.split()
            weights_path = Path(weights_directory, f"{weight_type}.gguf")
            if not weights_path.exists():
                command = [sys.executable, checkout / "convert_hf_to_gguf.py", model_directory]
                command += ["--outtype", weight_type, "--outfile", weights_path]
                subprocess.run(command, check=True, capture_output=True)
            slot_count = int(server_arguments[server_arguments.index("-np") + 1])
            with _start_llama_server(checkout, weights_path, slot_count, server_arguments) as url:
                yield partial(_generate_with_llama, url, slot_count)


@contextmanager
def _start_llama_server(checkout, weights_path, slot_count, server_arguments):
    """Serve `weights_path` on loopback, and yield the server's URL once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        port = port_probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [checkout / "build/bin/llama-server", "-m", weights_path, "--host", "127.0.0.1"]
    command += ["--port", port, "-t", torch.get_num_threads()]
    command += ["-c", CONTEXT_TOKENS_PER_SLOT * slot_count, *server_arguments]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as server:
        try:
            _wait_until_healthy(server, url)
            yield url
        finally:
            server.kill()


def _wait_until_healthy(server, url):
    """Poll the health endpoint at `url` until it answers; exit if the process `server` ends."""
    while server.poll() is None:
        with suppress(OSError), urlopen(f"{url}/health"):
            return
        time.sleep(0.1)
    raise SystemExit(f"llama-server did not start: {' '.join(server.args)}")


def _generate_with_llama(url, slot_count, prompts, max_new_tokens):
    """Return the greedy replies of the server at `url`, with `slot_count` concurrent requests."""

    def request_completion(prompt):
        body = {
            "prompt": prompt,
            "n_predict": max_new_tokens,
            "temperature": 0,
            "cache_prompt": True,
            "samplers": ["temperature"],
        }
        with urlopen(Request(f"{url}/completion", json.dumps(body).encode())) as response:
            return json.load(response)["content"]

    with ThreadPoolExecutor(slot_count) as executor:
        return list(executor.map(request_completion, prompts))
