"""The limits on the time and size of a Jinja template."""

import pytest

from ubench_tasks import UbenchError, run
from ubench_tasks.templating import jinja

LOOP = "{% for i in range(100000) %}"


def render_prompt(write_benchmark, template):
    write_benchmark([{"question": "q", "answer": "a", "items": ["x", "y"]}], prompt=template)
    return run("mine", str, record=False)["mine"].attempts[0].reply.text


@pytest.mark.parametrize(
    ("template", "expected_error"),
    [
        (LOOP * 3 + "{% endfor %}" * 3, "longer than 0.05 s"),
        ("{% set r = range(99999) %}" + "{% for i in r %}" * 3 + "{% endfor %}" * 3, "longer than"),
        (
            "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}"
            "{{ f(60) }}",
            "longer than",
        ),
        ("{{ 9 ** (9 ** 9) }}", "exceeds 100,000 bits"),
        ("{{ 'x' * 10000000000 }}", "exceeds 64,000,000 characters"),
    ],
    ids=["nested loops", "loops without calls", "recursive macro", "power", "repetition"],
)
def test_template_over_limit_is_rejected(write_benchmark, monkeypatch, template, expected_error):
    monkeypatch.setattr(jinja, "RENDER_TIMEOUT", 0.05)
    with pytest.raises(UbenchError, match=rf"mine.jsonl:1: .*{expected_error}"):
        render_prompt(write_benchmark, "{{ question }}" + template)


def test_deadline_check_preserves_loop_variables(write_benchmark):
    template = (
        "{% for item in items %}{{ loop.index * 2 }}/{{ loop.length ** 2 }}{{ item }}"
        "{% if not loop.last %},{% endif %}{% endfor %}{% for _ in [] %}{% else %}!{% endfor %}"
    )
    assert render_prompt(write_benchmark, template + "{{ '-' * 2 }}") == "2/4x,4/4y!--"
