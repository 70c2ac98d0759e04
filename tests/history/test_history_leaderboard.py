"""A leaderboard ranks only comparable runs, and marks the ranks that it cannot distinguish."""

from labelling_targets import make_target

from ubench_tasks import open_target, run


def read_leaderboard(run_cli, *arguments, benchmark_name="mine"):
    return run_cli("leaderboard", "--json", *arguments).json["benchmarks"][benchmark_name]


def list_ranks(leaderboard):
    """Return the model, the rank and the tied rank of each entry of `leaderboard`."""
    entries = leaderboard["standings"]
    return [(entry["model"], entry["rank"], entry["tied_with"]) for entry in entries]


def list_models(leaderboard):
    return [entry["model"] for entry in leaderboard["standings"]]


def test_leaderboard_marks_statistically_tied_ranks(run_cli, write_benchmark):
    write_benchmark("a" * 40)
    for model_name, correct_count in {"weak": 10, "best": 30, "close": 28, "twin": 10}.items():
        run("mine", make_target(model_name, range(correct_count)))
    leaderboard = read_leaderboard(run_cli)
    assert list_ranks(leaderboard) == [
        ("best", 1, None),
        ("close", 2, 1),
        ("weak", 3, None),
        ("twin", 3, None),
    ]
    best_entry = leaderboard["standings"][0]
    assert best_entry["value"] == 0.75
    assert best_entry["low"] < 0.75 < best_entry["high"]
    assert best_entry["calls_a_second"] > 0
    assert "2 ≈ 1" in run_cli("leaderboard").stdout


def test_leaderboard_counts_each_cluster_once(run_cli, write_benchmark):
    write_benchmark(
        [
            {"question": f"q{index}", "answer": {"label": "a"}, "origin": index // 10}
            for index in range(30)
        ]
    )
    run("mine", make_target("all", range(30)))
    run("mine", make_target("none", []))
    assert list_ranks(read_leaderboard(run_cli))[1] == ("none", 2, 1)


def test_leaderboard_excludes_partial_and_incomparable_runs(run_cli, write_benchmark):
    write_benchmark("aab")
    run("mine", make_target("old answers", range(3)))
    write_benchmark("aaa", checks=[{"length": {"max": 99, "name": "label"}}])
    run("mine", make_target("old check", range(3)))
    write_benchmark("aaa")
    run("mine", make_target("complete", [0]))
    run("mine", make_target("partial", [0]), limit=1)
    leaderboard = read_leaderboard(run_cli)
    assert list_ranks(leaderboard) == [("complete", 1, None)]
    assert leaderboard["left_out"] == {"partial runs": 1, "runs on other cases or checks": 2}


def test_leaderboard_ranks_number_by_gate_direction_with_errors_last(run_cli, write_benchmark):
    write_benchmark("a" * 8, checks=["length"], gates={"length": {"max": 5}})
    functions_by_name = {
        "short": lambda _: "a b",
        "long": lambda _: "a " * 50,
        "broken": {"q0": "a"}.__getitem__,
    }
    for model_name, function in functions_by_name.items():
        target = open_target(function)
        target.name = model_name
        run("mine", target, run_id=model_name)
    assert list_models(read_leaderboard(run_cli)) == ["short", "long", "broken"]
    [difference] = run_cli("compare", "short", "long", "--json").json["differences"]
    assert difference["finding"] == "higher"
    assert len(difference["worse"]) == 8


def test_leaderboard_ignores_rescored_replies_and_runs_with_fewer_gates(run_cli, write_benchmark):
    write_benchmark("aa", checks=["label", {"json": {"phases": "deploy"}}])
    run("mine", make_target("app", [0, 1]), run_id="old")
    run("mine", make_target("app", []))
    assert run_cli("rescore", "old").exit_code == 0
    run("mine", make_target("app", [0, 1]), phase="merge")
    assert [entry["value"] for entry in read_leaderboard(run_cli)["standings"]] == [0]


def test_overall_leaderboard_requires_every_benchmark(run_cli, write_benchmark):
    write_benchmark("a" * 10, name="one")
    write_benchmark("a" * 20, name="two", checks=[{"false_alarm": "b"}], system="Say a or b.")
    run(["one", "two"], make_target("half", range(5)))
    run(["one", "two"], make_target("most", range(15)))
    run("one", make_target("some", range(10)))
    overall_leaderboard = run_cli("leaderboard", "--json").json["overall"]
    assert list_models(overall_leaderboard) == ["most", "half"]
    assert [entry["value"] for entry in overall_leaderboard["standings"]] == [0.875, 0.375]
    assert list(overall_leaderboard["left_out"].values()) == [1]
    assert list_models(read_leaderboard(run_cli, benchmark_name="two"))[0] == "most"
    assert "result of two has" in run_cli("leaderboard", "one", "two", "--check=label").stderr


def test_leaderboard_rejects_model_option_without_model(run_cli):
    assert "--price requires --model or --system" in run_cli("leaderboard", "--price=1,1").stderr


def test_leaderboard_runs_every_model_with_every_prompt(run_cli, write_benchmark, project):
    (project / "app.py").write_text(
        "def follow_prompt(question, messages): return {'label': messages[0]['content']}\n"
        "def ignore_prompt(question, messages): return {'label': 'c'}"
    )
    for label in "ab":
        (project / f"{label}.txt").write_text(label)
    write_benchmark("aab")
    model_options = ["--model=python:app:follow_prompt", "--model=python:app:ignore_prompt"]
    leaderboard = read_leaderboard(run_cli, *model_options, "--system=a.txt", "--system=b.txt")
    assert [entry["prompt"][:5] for entry in leaderboard["standings"][:2]] == ["a.txt", "b.txt"]
    assert len(leaderboard["standings"]) == 4
    assert run_cli("leaderboard", *model_options, "--model=python:app:typo").exit_code == 2
    assert len(run_cli("runs", "--json").json) == 4
