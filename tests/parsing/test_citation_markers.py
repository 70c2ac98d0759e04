import random

import pytest

from ubench_tasks.parsing.citations import (
    find_citation_markers,
    iter_citation_markers,
    remove_citation_markers,
)

REFERENCES_BY_MARKER = {
    " [1]": "[1]",
    "[1]": "[1]",
    " [Smith et al., 2020]": "Smith 2020",
    "[1][2]": "[1], [2]",
    " [1, 3\u20135]": "[1], [3], [4], [5]",
    " [2, p. 14]": "[2]",
    " \\[2\\]": "[2]",
    " [[2]](https://a.test/9)": "[2]",
    " [2](https://a.test/9)": "[2]",
    " %[2]%": "[2]",
    "[^2]": "[2]",
    "[^2^]": "[2]",
    "[^policy]": "policy",
    " [doc2]": "[2]",
    " [Doc 1, Doc 2]": "[1], [2]",
    " [cite: 1, 2]": "[1], [2]",
    "[citation:2]": "[2]",
    "[web:2]": "[2]",
    " [S2]": "[2]",
    " (Sources 1 and 2)": "[1], [2]",
    " (Source: policy.pdf, p. 3)": "policy.pdf",
    " (Source: `policy.pdf`)": "policy.pdf",
    " [Source: Returns policy; FAQ]": "Returns policy, FAQ",
    " (Quelle: Handbuch)": "Handbuch",
    "\uff08来源\uff1a手册\uff09": "手册",
    " [policy.pdf#page=2]": "policy.pdf",
    " (policy.pdf, page 2)": "policy.pdf",
    "【2】": "[2]",
    " 【2†source】": "[2]",
    "【2†L4-L9】": "[2]",
    "【4:0†policy.pdf】": "policy.pdf",
    " \ue200cite\ue202turn0search1\ue202turn0news2\ue201": "turn0search1, turn0news2",
    " fileciteturn0file1": "turn0file1",
    " :contentReference[oaicite:2]{index=2}": "[2]",
    "</co: 0,2>": "[0], [2]",
    "</co: 7:[1,2]>": "[1], [2]",
    "<source>2</source>": "[2]",
    "<sup>2</sup>": "[2]",
    "¹": "[1]",
    "²,³": "[2], [3]",
    " (Smith, 2020, p. 4)": "Smith 2020",
    " [source_id: 2]": "[2]",
    " (Müller et al., 2020a, p. 3; Lee & Kim, 2019)": "Müller 2020, Lee Kim 2019",
}


def list_references(text):
    markers = find_citation_markers(text)
    return ", ".join(str(reference) for marker in markers for reference in marker.references)


@pytest.mark.parametrize(("marker_text", "expected_references"), REFERENCES_BY_MARKER.items())
def test_marker_is_parsed_and_removed(marker_text, expected_references):
    text = f"Returns take 30 days{marker_text}."
    assert list_references(text) == expected_references
    assert not find_citation_markers(text)[0].is_ambiguous
    assert remove_citation_markers(text) == "Returns take 30 days."


@pytest.mark.parametrize(
    ("text", "expected_references"),
    [
        ("Smith et al. (2020) disagree.", "Smith 2020"),
        ("According to Lee and Kim (2019), no.", "Lee Kim 2019"),
        ("As stated in [1, 2], no.", "[1], [2]"),
        ("No [1],[2].", "[1], [2]"),
        ("Not by PayPal[1].", "[1]"),
        ("No. Source: policy.pdf", "policy.pdf"),
        ("No.\n\n**Sources:**\n- policy.pdf\n- [2] Shipping", "policy.pdf, [2]"),
        ("No (Source: unknown).", ""),
        ("No (Source: Nonesuch Press).", "Nonesuch Press"),
    ],
)
def test_references_in_prose_are_parsed(text, expected_references):
    assert list_references(text) == expected_references


@pytest.mark.parametrize(
    "text",
    [
        "Use items[1] to get it.",
        "It is sys.argv[1].",
        "Then a[1] and my_list[2].",
        "Set prices[1] = 5.",
        "print(prices[1] + 2)",
        "Use `x = days[1]`.",
        "```\nsee [1]\n```",
        "Probabilities lie in [1, 10].",
        "On the interval [2, 5], it rises.",
        "Clamp it [0, 1].",
        "The sorted list is [1, 2, 3].",
        "m = [[1, 2], [3, 4]]",
        "The answer is [4].",
        "- [x] done\n- [ ] open",
        "Match [^0-9] or [^a-z].",
        "It has 20 m², x² + y³ and 10⁶ meters².",
        "It decays as s⁻¹, like ¹⁴C.",
        "It is 2<sup>3</sup>.",
        "Titanic (1997) won (March 1998).",
        "Energy source: coal",
        "Reference: 12345",
    ],
)
def test_other_notation_is_no_marker(text):
    assert find_citation_markers(text) == []


def test_remove_citation_markers_keeps_cited_text():
    assert remove_citation_markers("[cite_start]In <co: 0>1999</co: 0>.") == "In 1999."


def test_markers_of_random_text_are_ordered_and_disjoint():
    rng = random.Random(0)
    fragments = [*REFERENCES_BY_MARKER, *"[]()<>`:,-\n 1a²†", "Sources:", "9" * 5000]
    for _ in range(300):
        text = "".join(rng.choices(fragments, k=8))
        offsets = [offset for marker in find_citation_markers(text) for offset in marker[:2]]
        assert offsets == sorted(offsets)


def test_source_list_ends_at_next_heading():
    markers = list(iter_citation_markers("- Source:\n" * 50 + "- policy.pdf"))
    assert sum(len(marker.references) for marker in markers) == 1
