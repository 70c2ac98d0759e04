"""Time the engine against lm-eval's `hf` and a llama.cpp server, and compare their replies.

Every tool has loaded its model and answered other cases first. Each setting of a peer is tried on
the first `--trial` cases, and the fastest is then timed on all cases, alternating with ubench.
"""

import argparse
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import peers
from lm_eval.models.huggingface import HFLM
from measurement import DEFAULT_MODEL

import ubench_tasks
from ubench_tasks.targets.local.loader import select_device
from ubench_tasks.targets.local.model_files import find_model_files
from ubench_tasks.targets.prompting.prompts import render_model_prompt

LLAMA_SETTINGS = [
    f"{weight_type} -np {slot_count}{extra_arguments}"
    for weight_type in ("f16", "bf16", "q8_0")
    for slot_count in (4, 8, 16)
    for extra_arguments in ("", " -fa off", " -fa off --spec-type ngram-mod")
]


@dataclass(frozen=True)
class Timing:
    """The duration and replies of one pass over the prompts, with the peer's `setting`."""

    seconds: float
    replies: list[str]
    setting: int | str | None = None


def measure_peer(iter_generators, settings, prompts, warm_up_prompts, max_new_tokens):
    """Yield a `Timing` of `prompts` for each of a peer's `settings`."""
    with closing(iter_generators(settings)) as generators:
        for setting, generate_replies in zip(settings, generators, strict=True):
            generate_replies(warm_up_prompts, 2)
            start_time = perf_counter()
            replies = generate_replies(prompts, max_new_tokens)
            seconds = perf_counter() - start_time
            print(f"  setting {setting}: {len(prompts) / seconds:.2f} cases/s", flush=True)
            yield Timing(seconds, replies, setting)


def measure_ubench(benchmark, options):
    """Return the `Timing` of the first `options.cases` cases of `benchmark`.

    The target is opened again each time, or it would draft from its earlier replies to them.
    """
    target = ubench_tasks.open_target(options.model, dtype=options.dtype)
    run_uncached = partial(ubench_tasks.run, model=target, cache=False, record=False)
    run_uncached(replace(benchmark, cases=benchmark.cases[-8:]))
    run = run_uncached(replace(benchmark, cases=benchmark.cases[: options.cases]))
    return Timing(run.seconds, [attempt.reply.text for attempt in run.results[0].attempts])


def compare_with_peer(
    peer_name, measure_settings, settings, round_count, benchmark, prompts, options
):
    """Time ubench and the fastest of `settings` in turn, and return their table row."""
    if len(settings) > 1:
        trial_timings = measure_settings(settings, prompts[: options.trial])
        settings = [min(trial_timings, key=lambda timing: timing.seconds).setting]
    ubench_timings = [measure_ubench(benchmark, options)]
    peer_timings = []
    for _ in range(round_count):
        peer_timings += measure_settings(settings, prompts)
        ubench_timings.append(measure_ubench(benchmark, options))
    rates = (f"{len(prompts) / timing.seconds:.2f}" for timing in ubench_timings)
    print("  ubench:", *rates, "cases/s")
    ubench_rate = len(prompts) / median(timing.seconds for timing in ubench_timings)
    peer_rate = len(prompts) / median(timing.seconds for timing in peer_timings)
    equal_count = sum(
        map(str.__eq__, ubench_timings[0].replies, peer_timings[0].replies, strict=True)
    )
    return (
        f"| {peer_name} | {settings[0]} | {ubench_rate:.2f} | {peer_rate:.2f} "
        f"| {ubench_rate / peer_rate:.1f}x | {equal_count} |"
    )


def parse_options():
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cases", type=int, default=128)
    parser.add_argument("--trial", type=int, default=32)
    parser.add_argument(
        "--batch-sizes", type=int, nargs="*", default=[4, 8, 16, 32], help="for `hf`; none skips it"
    )
    parser.add_argument("--dtype", help="for ubench; `hf` runs in float32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--llama-cpp", type=Path, help="a checkout with build/bin/llama-server")
    parser.add_argument("--llama-settings", nargs="+", default=LLAMA_SETTINGS)
    return parser.parse_args()


def main():
    """Print a table that compares ubench with each peer."""
    options = parse_options()
    benchmark = ubench_tasks.load(options.benchmark)
    model_directory = find_model_files(options.model, None, None).model_directory
    backend = HFLM(str(model_directory), dtype="float32", device=select_device())
    all_prompts = [
        render_model_prompt(benchmark.build_request(case), backend.tokenizer)
        for case in benchmark.cases
    ]
    prompts = all_prompts[: options.cases]
    compare = partial(compare_with_peer, benchmark=benchmark, prompts=prompts, options=options)
    measure = partial(measure_peer, max_new_tokens=benchmark.generation.max_new_tokens)
    table_rows = []
    if options.batch_sizes:
        generators = partial(peers.iter_hf_generators, backend)
        measure_hf = partial(measure, generators, warm_up_prompts=all_prompts[-16:][:1])
        table_rows.append(compare("lm-eval hf", measure_hf, options.batch_sizes, 1))
    if options.llama_cpp:
        generators = partial(peers.iter_llama_generators, options.llama_cpp, model_directory)
        measure_llama = partial(measure, generators, warm_up_prompts=all_prompts[-16:])
        table_rows.append(
            compare("llama.cpp", measure_llama, options.llama_settings, options.rounds)
        )
    print(f"\n{benchmark.name}, {len(prompts)} cases, {options.model}")
    print("| peer | setting | ubench, cases/s | peer, cases/s | ratio | equal replies |")
    print(*table_rows, sep="\n")


if __name__ == "__main__":
    main()
