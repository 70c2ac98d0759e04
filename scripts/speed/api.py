"""Time 2,000 and 20,000 calls to an OpenAI-compatible mock that takes 100 ms, 64 at a time."""

import asyncio
import multiprocessing
import socket
from dataclasses import replace
from itertools import cycle, islice

from aiohttp import web

import ubench_tasks

CALL_COUNTS = (2_000, 20_000)
CONCURRENCY = 64
LATENCY_SECONDS = 0.1


def serve_completions(listening_socket):
    """Answer every chat completion on `listening_socket` after `LATENCY_SECONDS`."""

    async def handle_completion(request):
        await request.json()
        await asyncio.sleep(LATENCY_SECONDS)
        choice = {"message": {"content": '{"label": "other"}'}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle_completion)
    web.run_app(app, sock=listening_socket, print=None, access_log=None)


def main():
    """Print the throughput for each of `CALL_COUNTS` as a fraction of the ideal."""
    listening_socket = socket.create_server(("127.0.0.1", 0), backlog=256)
    multiprocessing.Process(target=serve_completions, args=(listening_socket,), daemon=True).start()
    base_url = f"http://127.0.0.1:{listening_socket.getsockname()[1]}/v1"
    template = ubench_tasks.load("other")
    for call_count in CALL_COUNTS:
        repeated_cases = islice(cycle(template.cases), call_count)
        cases = tuple(replace(case, id=str(index)) for index, case in enumerate(repeated_cases))
        benchmark = replace(template, cases=cases)
        run = ubench_tasks.run(benchmark, "openai:stub", base_url=base_url, concurrency=CONCURRENCY)
        efficiency = call_count * LATENCY_SECONDS / CONCURRENCY / run.seconds
        print(
            f"{call_count:,} calls: {efficiency:.0%} of the ideal, "
            f"{run.results[0].error_count} errors"
        )


if __name__ == "__main__":
    main()
