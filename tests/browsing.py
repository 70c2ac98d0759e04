"""Fixtures that drive `ubench serve` in Chromium, or submit its forms without a browser."""

import os
from html.parser import HTMLParser

import pytest
from playwright.sync_api import expect

HTML_INJECTION = "<img src=x onerror='document.title=1'><script>document.title=1</script>"
APPLICATION_SOURCE = f"""
import os, time

def answer(question):
    while question == "q2" and os.path.exists("wait"):
        time.sleep(0.02)
    return {{"label": "a", "note": {HTML_INJECTION!r}}}
"""
expect.set_options(timeout=20_000)


@pytest.fixture
def open_page(browser, start_server, project):
    """Return a function that starts the server and opens it in a tab that loads no other host."""
    (project / "app.py").write_text(APPLICATION_SOURCE)
    page = browser.new_page()
    page_errors = []

    def start_and_open(*arguments):
        base_url, token = start_server(*arguments)
        page.goto(f"{base_url}/?token={token or os.environ['UBENCH_TOKEN']}")
        return page

    def handle_dialog(dialog):
        page.dialog_messages.append(dialog.message)
        if page.accepts_dialogs:
            dialog.accept()
        else:
            dialog.dismiss()

    def record_external_request(request):
        if "//127.0.0.1:" not in request.url:
            page_errors.append(request.url)

    page.dialog_messages = []
    page.accepts_dialogs = True
    page.on("dialog", handle_dialog)
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("request", record_external_request)
    yield start_and_open
    page.close()
    assert page_errors == []


def click_controls(page, *control_names):
    """Click the link or button with each of `control_names`, and wait for each page to load."""
    for control_name in control_names:
        page.get_by_role("link", name=control_name, exact=True).or_(
            page.get_by_role("button", name=control_name, exact=True)
        ).first.click()
        wait_until_loaded(page)


def add_example(page, question, answer):
    """Add a few-shot example with `question` and `answer` in the prompt editor."""
    click_controls(page, "Add an example")
    page.locator(".example").last.get_by_label("Question").fill(question)
    page.locator(".example").last.get_by_label("Expected answer").fill(answer)


def wait_until_loaded(page):
    """Wait until `page` has no form submission in progress and has loaded its scripts."""
    expect(page.locator("[aria-busy]")).to_have_count(0, timeout=120_000)
    page.wait_for_load_state()


def read_exact_text(path):
    """Return the text of `path` without translating line endings."""
    return path.read_bytes().decode()


class Form:
    """A form as a tab has loaded it. It can be submitted later, when the files have changed."""

    def __init__(self, client, url):
        self.client, self.url, self.fields = client, url, {}

    def submit(self, url=None, **fields):
        """POST the form, with `fields` overriding its values, to `url` or else to its action."""
        return self.client.post(url or self.url, data=self.fields | fields, follow_redirects=False)


class FormParser(HTMLParser):
    """Collects the POST forms of a page, with the values that a browser would submit."""

    def __init__(self, client, url):
        super().__init__()
        self.client, self.url, self.forms = client, url, []
        self.fields, self.field_name, self.is_in_textarea = {}, None, False

    def handle_starttag(self, tag, attributes):
        attribute_values = dict(attributes)
        if tag == "form":
            form = Form(self.client, attribute_values.get("action", self.url))
            self.fields = form.fields
            if attribute_values.get("method") == "post":
                self.forms.append(form)
        elif tag == "input" and attribute_values.get("type") != "checkbox":
            self.fields[attribute_values["name"]] = attribute_values.get("value", "")
        elif tag in ("textarea", "select"):
            self.field_name, self.is_in_textarea = attribute_values["name"], tag == "textarea"
        elif tag == "option" and (
            "selected" in attribute_values or self.field_name not in self.fields
        ):
            self.fields[self.field_name] = attribute_values.get("value", "")

    def handle_data(self, data):
        if self.is_in_textarea:
            self.fields[self.field_name], self.is_in_textarea = data.removeprefix("\n"), False


@pytest.fixture
def web_client():
    """Return an HTTP test client of the web application, with authentication off."""
    from fastapi.testclient import TestClient

    from ubench_tasks.web.app import create_app
    from ubench_tasks.web.auth import AuthMiddleware
    from ubench_tasks.web.catalog import Catalog

    return TestClient(
        create_app(Catalog([], {}), AuthMiddleware(None, True)), base_url="http://127.0.0.1"
    )


@pytest.fixture
def open_form(web_client):
    """Load `url`, and return form number `index` of those whose action ends with `suffix`."""

    def open_form(url, suffix="", index=0):
        response = web_client.get(url)
        assert response.status_code == 200, response.text
        parser = FormParser(web_client, str(response.url))
        parser.feed(response.text)
        return [form for form in parser.forms if form.url.endswith(suffix)][index]

    return open_form
