"""Starting, watching and labelling runs in Chromium."""

import json

from aiohttp import web
from browsing import HTML_INJECTION, click_controls
from playwright.sync_api import expect

from ubench_tasks import run
from ubench_tasks.targets.http.request_templates import read_application_template


def test_run_is_started_watched_compared_and_deleted(open_page, write_benchmark, project):
    write_benchmark(
        [
            {
                "id": f"c{index}",
                "question": f"q{index}",
                "answer": {"label": label},
                "tags": [f"t{index // 2}"],
                "category": f"k{index % 2}",
            }
            for index, label in enumerate("abab")
        ]
    )
    run("mine", lambda _: {"label": "b"}, run_id="earlier")
    (project / "wait").touch()
    page = open_page("--model=python:app:answer")
    assert "token" not in page.url
    click_controls(page, "Benchmarks", "mine")
    page.get_by_label("id", exact=True).fill("watched")
    click_controls(page, "Run")
    expect(page.locator("output")).to_have_text("2 of 4")
    (project / "wait").unlink()
    expect(page.get_by_text("expected / predicted")).to_be_visible()

    click_controls(page, "All cases")
    filter_steps = [("outcome", "fail", 2), ("category", "k1", 2), ("tag", "t1", 1)]
    for filter_name, filter_value, row_count in filter_steps:
        with page.expect_navigation():
            page.locator(f"select[name={filter_name}]").select_option(filter_value)
        expect(page.locator(".prose tbody tr")).to_have_count(row_count)
    click_controls(page, "c3")
    expect(page.get_by_role("cell", name=HTML_INJECTION).first).to_be_visible()
    assert page.title() == "Case c3 · ubench"

    click_controls(page, "Runs", "Compare")
    expect(page.get_by_text("worse (2 of 2)")).to_be_visible()
    click_controls(page, "Leaderboard")
    expect(page.locator("tbody tr")).to_have_count(2)
    click_controls(page, "Health", "API", "Trend")
    page.locator("circle").last.click()
    click_controls(page, "Run watched", "Restart")
    expect(page.get_by_text("expected / predicted")).to_be_visible()
    click_controls(page, "Delete")
    expect(page.locator("tbody td:first-child")).to_have_text(["watched.1", "earlier"])


def test_request_editor_saves_clicked_fields(open_page, write_benchmark, project, serve_handler):
    async def handle_request(request):
        return web.json_response({"choices": [{"text": (await request.json())["ask"]["q"] + "!"}]})

    base_url = serve_handler(handle_request)
    template_path = project / "bot.yaml"
    template_path.write_text(
        f"# the bot\nrequest:\n  url: {base_url}/chat\n  body:\n    ask: {{q: ''}}\n"
    )
    write_benchmark([{"question": "hello", "answer": "hello!"}], checks=["equals"])
    page = open_page("--model=http:bot.yaml")
    click_controls(page, "Benchmarks", "mine", "Edit and try the requests in bot.yaml", 'q ""')
    click_controls(page, "Send a trial request", 'text "hello!"')
    post_request = {"url": f"{base_url}/done", "body": {"ask": {"q": "no"}}}
    page.get_by_label("Post-request").fill(json.dumps(post_request))
    click_controls(page, "Save", "Run")
    expect(page.locator(".pass").first).to_be_visible()
    saved_template = read_application_template(template_path)
    assert saved_template.input == "body.ask.q"
    assert saved_template.output == "choices[0].text"
    assert saved_template.post.body == post_request["body"]
    assert template_path.read_text().startswith("# the bot")


def test_cross_site_form_cannot_delete_run(open_page, write_benchmark, serve_handler, run_cli):
    async def serve_form(_):
        html = f"<form method=post action='{server_url}run/kept/delete'><button>Go</button></form>"
        return web.Response(text=html, content_type="text/html")

    write_benchmark()
    run("mine", str, run_id="kept")
    page = open_page()
    server_url = page.url
    page.goto(serve_handler(serve_form))
    click_controls(page, "Go")
    expect(page.get_by_text("another site")).to_be_visible()
    assert run_cli("show", "kept").exit_code == 0


def test_labelling_page_has_keyboard_shortcuts(open_page, write_benchmark, project, run_cli):
    (project / "judges.py").write_text("def kind(text):\n    return 'yes'\n")
    write_benchmark("abcd", checks=[{"criterion": "It is kind."}])
    run("mine", lambda question: f"{question} {HTML_INJECTION}", judge="python:judges:kind")
    page = open_page()
    click_controls(page, "Benchmarks", "mine", "Label replies for criterion")
    for key, labelled_count in [("y", 1), ("n", 2), ("u", 1), ("y", 2), ("n", 3), ("n", 4)]:
        page.wait_for_load_state()
        page.keyboard.press(key)
        expect(page.locator("#agreement")).to_contain_text(f"{labelled_count} labelled")
    expect(page.locator("#agreement")).to_contain_text("agrees on 50%")
    expect(page.get_by_text("No reply is waiting")).to_be_visible()
    assert run_cli("calibrate", "mine", "--judge=python:judges:kind", "--json").json["pairs"] == 4
