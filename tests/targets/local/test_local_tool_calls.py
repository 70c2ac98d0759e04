"""Tool calls of local models, behind the real chat templates in TRL's package and a few others."""

import json
import random
import re
from functools import cache
from importlib.metadata import distribution

import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_models import make_byte_tokenizer, save_scripted_model
from tiny_models import make_tiny_model
from transformers import AutoTokenizer

from ubench_tasks import Reply, Request, load, run
from ubench_tasks.engine import Completion, GenerationRequest
from ubench_tasks.parsing.tool_calls import split_calls
from ubench_tasks.records import Message
from ubench_tasks.records.chat import build_assistant_turn
from ubench_tasks.targets.local.engine_target import EngineTarget
from ubench_tasks.targets.local.tool_calls import extract_tool_calls, get_call_parser
from ubench_tasks.targets.prompting.call_template import inspect_call_template
from ubench_tasks.targets.prompting.prompts import render_model_prompt

PROPERTIES = {
    "order": {"type": "integer"},
    "code": {"anyOf": [{"type": "string"}, {"type": "null"}], "type": ["string", "null"]},
    "fast": {"type": "boolean"},
    "items": {"type": "array", "items": {"type": "string"}},
}
PARAMETERS = {
    "type": "object",
    "properties": {key: schema | {"description": "x"} for key, schema in PROPERTIES.items()},
}
FUNCTIONS = [
    {"name": "refund", "description": "Refunds.", "parameters": PARAMETERS},
    {"name": "get-hours", "description": "Hours.", "parameters": {"type": "object"}},
]
TOOLS = json.dumps([{"type": "function", "function": function} for function in FUNCTIONS])
SCHEMAS = {function["name"]: function["parameters"] for function in FUNCTIONS}
REFUND = {"name": "refund", "arguments": {"order": 7, "code": "12345", "fast": True}}
HOURS = {"name": "get-hours", "arguments": {}}
REFUND_JSON = json.dumps(REFUND["arguments"])


def build_template(call_source, section_start="", section_end=""):
    """Return a chat template that writes each call `c` of a turn as `call_source`."""
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
        f"{{% if m.tool_calls %}}{section_start}"
        f"{{% for c in m.tool_calls %}}{call_source}{{% endfor %}}{section_end}"
        "{% endif %}</s>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )


EACH_ARGUMENT = "{% for k, v in c.function.arguments.items() %}"
BARE_VALUE = "{{ v if v is string else v | tojson }}"
OTHER_TEMPLATES = {
    "kimi": build_template(
        "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>"
        "{{ c.function.arguments | tojson }}<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    "minimax": build_template(
        f'<invoke name="{{{{ c.function.name }}}}">\n{EACH_ARGUMENT}<parameter name="{{{{ k }}}}">'
        f"{BARE_VALUE}</parameter>\n{{% endfor %}}</invoke>\n",
        "<minimax:tool_call>\n",
        "</minimax:tool_call>",
    ),
    "command_r7b": build_template(
        '    {"tool_call_id": "{{ loop.index0 }}", "tool_name": "{{ c.function.name }}", '
        '"parameters": {{ c.function.arguments | tojson }}}{{ "," if not loop.last }}\n',
        "<|START_ACTION|>[\n",
        "]<|END_ACTION|>",
    ),
    "invented": build_template(
        f"@@RUN {{{{ c.function.name }}}}{EACH_ARGUMENT} && {{{{ k }}}} := {BARE_VALUE}"
        "{% endfor %} @@STOP"
    ),
    "granite_3_3": "{{ tools | tojson if tools }} Begin a call with <|tool_call|>."
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}",
    "undeclared": build_template(""),
    # It writes the values without their keys, so nobody can parse them.
    "lossy": build_template(
        "<run>{{ c.function.name }} {{ c.function.arguments.values() | join }}"
    ),
    # Values are joined by a comma and written without quotes, so a list is ambiguous.
    "ambiguous": build_template(
        f"<run>{{{{ c.function.name }}}}{EACH_ARGUMENT} {{{{ k }}}}="
        "{{ v | join(',') if v is sequence and v is not string else v }}{% endfor %}</run>"
    ),
}
TRL_DIRECTORY = distribution("trl").locate_file("trl/chat_templates")
SPECIAL_TOKEN = re.compile(r"<\|[^<>\s]*>|<[^<>\s]*\|>|<\uff5c[^<>\s]*\uff5c>|\[/?[A-Z_]{4,}\]")
BAR = "\N{FULLWIDTH VERTICAL LINE}"
DSML = f"{BAR}DSML{BAR}"
REFUND_TEXTS = {
    "glm4moe": "<tool_call>refund\n<arg_key>order</arg_key>\n<arg_value>7</arg_value>\n"
    "<arg_key>code</arg_key>\n<arg_value>12345</arg_value>\n"
    "<arg_key>fast</arg_key>\n<arg_value>true</arg_value>\n</tool_call>",
    "gemma4": '<|tool_call>call:refund{code:<|"|>12345<|"|>,fast:true,order:7}<tool_call|>',
    "deepseekv3_v6": f"<{BAR}tool▁calls▁begin{BAR}><{BAR}tool▁call▁begin{BAR}>refund"
    f"<{BAR}tool▁sep{BAR}>{REFUND_JSON}<{BAR}tool▁call▁end{BAR}><{BAR}tool▁calls▁end{BAR}>",
    "deepseekv4_1_flash": f'</think>\n\n<{DSML} calls>\n<{DSML} invoke name="refund">\n'
    f'<{DSML} parameter name="order" string="false">7</{DSML} parameter>\n'
    f'<{DSML} parameter name="code" string="true">12345</{DSML} parameter>\n'
    f'<{DSML} parameter name="fast" string="false">true</{DSML} parameter>\n'
    f"</{DSML} invoke>\n</{DSML} calls>",
    "olmo3_instruct": "<function_calls>refund(order=7, code='12345', fast=True)</function_calls>",
    "qwen3_5_nothink": "<tool_call>\n<function=refund>\n<parameter=order>\n7\n</parameter>\n"
    "<parameter=code>\n12345\n</parameter>\n<parameter=fast>\nTrue\n</parameter>\n"
    "</function>\n</tool_call>",
    "gptoss": "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>commentary "
    f"to=functions.refund <|constrain|>json<|message|>{REFUND_JSON}<|call|>",
    "lfm2": '<|tool_call_start|>[refund(order=7, code="12345", fast=True)]<|tool_call_end|>',
    "granite_3_3": f"<|tool_call|>[{json.dumps(REFUND)}]",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.refund:3"
    f"<|tool_call_argument_begin|>{REFUND_JSON}<|tool_call_end|><|tool_calls_section_end|>",
    "minimax": '<minimax:tool_call>\n<invoke name="refund">\n<parameter name="order">7</parameter>'
    '\n<parameter name="code">12345</parameter>\n<parameter name="fast">true</parameter>\n'
    "</invoke>\n</minimax:tool_call>",
    "command_r7b": '<|START_ACTION|>[\n    {"tool_call_id": "0", "tool_name": "refund", '
    f'"parameters": {REFUND_JSON}}}\n]<|END_ACTION|>',
    "invented": "@@RUN refund && order := 7 && code := 12345 && fast := true @@STOP",
}
"""How each family writes the call `REFUND`."""


@cache
def build_tokenizer(family):
    """Return a byte-level tokenizer with the chat template and special tokens of `family`."""
    chat_template = OTHER_TEMPLATES.get(family) or (TRL_DIRECTORY / f"{family}.jinja").read_text()
    tokenizer = make_byte_tokenizer(chat_template)
    tokenizer.bos_token = tokenizer.eos_token
    special_tokens = SPECIAL_TOKEN.findall(chat_template + REFUND_TEXTS.get(family, ""))
    tokenizer.add_tokens(sorted(set(special_tokens)), special_tokens=True)
    return tokenizer


def build_request(*history):
    """Return a request that offers `TOOLS`, after the messages of `history`."""
    return Request((*history, Message("user", "Refund it.")), 400, tools=TOOLS)


def parse_generated_text(family, reply_text):
    """Return the reply of a model of `family` that generates `reply_text` and an EOS token."""
    tokenizer = build_tokenizer(family)
    prompt_ids = tokenizer.encode(render_model_prompt(build_request(), tokenizer))
    token_ids = [*tokenizer.encode(reply_text), tokenizer.eos_token_id]
    reply = Reply(tokenizer.decode(token_ids, skip_special_tokens=True))
    generation = GenerationRequest(prompt_ids, 400), Completion(token_ids=token_ids)
    return extract_tool_calls(reply, TOOLS, tokenizer, generation=generation)


@pytest.fixture
def run_scripted(write_benchmark, tmp_path):
    """Return a function that runs a scripted model on a benchmark of one tool-call case."""

    def run_scripted(family, script, expected_calls):
        """Return the result of a saved model of `family` that answers one case with `script`."""
        case = {"question": "Refund it.", "answer": {"tool_calls": expected_calls}}
        definition = {"checks": ["tool_calls"], "gates": {"tool_calls": 1}, "tools": FUNCTIONS}
        benchmark = load(write_benchmark([case], generation={"max_new_tokens": 400}, **definition))
        tokenizer = build_tokenizer(family)
        target = EngineTarget(None, tokenizer, "")
        [(prompt_ids, _)] = target.tokenize_prompts([benchmark.build_request(benchmark.cases[0])])
        return run("mine", save_scripted_model(tmp_path / "m", tokenizer, len(prompt_ids), script))[
            "mine"
        ]

    return run_scripted


@pytest.mark.parametrize("family", REFUND_TEXTS)
def test_call_is_parsed_with_the_types_of_its_schema(family):
    reply = parse_generated_text(family, REFUND_TEXTS[family])
    assert json.dumps(reply.tool_calls, sort_keys=True) == json.dumps([REFUND], sort_keys=True)
    assert reply.text == ""


@pytest.mark.parametrize("family", REFUND_TEXTS)
def test_prose_that_mentions_a_tool_is_not_a_call(family):
    prose = "A refund (order: 7) takes five days. See get-hours, or call: refund desk."
    reasoning_end = "</think>" if family == "deepseekv4_1_flash" else ""
    reply = parse_generated_text(family, reasoning_end + prose)
    assert reply.tool_calls == ()
    assert reply.reports_tool_calls


@pytest.mark.parametrize("family", REFUND_TEXTS)
def test_truncated_call_is_malformed_and_not_prose(family):
    reply_text = REFUND_TEXTS[family]
    assert (
        parse_generated_text(family, reply_text[: reply_text.index("12345") + 2]).tool_calls[0][
            "name"
        ]
        == ""
    )


@pytest.mark.parametrize("family", REFUND_TEXTS)
def test_call_of_unoffered_tool_is_not_prose(family):
    assert parse_generated_text(family, REFUND_TEXTS[family].replace("refund", "erase")).tool_calls


@pytest.mark.parametrize("family", sorted(REFUND_TEXTS.keys() - {"invented"}))
@pytest.mark.parametrize("has_special_tokens", [True, False])
def test_split_calls_detects_call_after_prose(family, has_special_tokens):
    reply_text = REFUND_TEXTS[family]
    reply_text = reply_text if has_special_tokens else SPECIAL_TOKEN.sub("", reply_text)
    assert split_calls(f"At once. {reply_text}", SCHEMAS)[1]


@pytest.mark.parametrize(
    "prose",
    [
        "I called refund(order=7) for you.",
        "<b>refund</b> is done.",
        "| tool | refund |",
        "[Call us](tel:1) refund desk",
        '{"action": "refund", "name": "Ann"}',
        "<action>refund</action>",
    ],
)
def test_split_calls_ignores_mention_of_a_tool(prose):
    assert split_calls(prose, SCHEMAS) == (prose, [])


def test_prose_around_calls_is_kept():
    reply = parse_generated_text("gemma4", f"First this.{REFUND_TEXTS['gemma4'] * 2} Done.")
    assert reply.text == "First this. Done."
    assert reply.tool_calls == (REFUND, REFUND)


def test_invalid_json_is_not_repaired():
    reply_text = '<tool_call>\n{"name": "refund", "arguments": {"code": \'x\'}}\n</tool_call>'
    assert parse_generated_text("qwen2_5", reply_text).tool_calls[0]["name"] == ""


def list_templates_with_tools():
    """Return the latest revision of each family in TRL's package that mentions tools."""
    template_paths = sorted(
        template_path
        for template_path in TRL_DIRECTORY.glob("*.jinja")
        if "training" not in template_path.name
    )
    template_names = [
        template_path.stem
        for template_path in template_paths
        if "tools" in template_path.read_text()
    ]
    return list(
        {
            re.sub(r"_v\d+$", "", template_name): template_name for template_name in template_names
        }.values()
    )


@pytest.mark.parametrize("family", [*list_templates_with_tools(), "kimi", "minimax", "command_r7b"])
def test_random_calls_round_trip_through_template_and_parser(family):
    tokenizer = build_tokenizer(family)
    rng = random.Random(0)
    target = EngineTarget(None, tokenizer, "")
    value_fragments = [
        "12",
        "True",
        "a b",
        ",",
        ":",
        "=",
        "{",
        "}",
        "[",
        ")",
        "é",
        "refund",
        "x\ny",
        "0.5",
    ]
    for _ in range(4):
        code, item = ("".join(rng.choices(value_fragments, k=rng.randint(1, 4))) for _ in range(2))
        arguments = {"code": code, "order": rng.randint(-9, 9), "fast": False, "items": [item]}
        calls = [{"name": "refund", "arguments": arguments}, HOURS][: rng.randint(1, 2)]
        reply_text = target.render_assistant_turn(build_request(), build_assistant_turn("", calls))
        reply = extract_tool_calls(Reply(reply_text), TOOLS, tokenizer, keeps_special_tokens=True)
        assert list(reply.tool_calls) == calls


@pytest.mark.parametrize("family", ["gemma4", "glm4moe", "gptoss"])
def test_expected_call_passes_gate(run_scripted, family):
    assert run_scripted(family, REFUND_TEXTS[family], [REFUND]).verdict == "pass"


@pytest.mark.parametrize("family", ["olmo3_instruct", "kimi"])
def test_unexpected_call_fails_gate(run_scripted, family):
    assert run_scripted(family, REFUND_TEXTS[family], []).verdict == "fail"


def test_prose_passes_gate_that_expects_no_call_also_when_cached(run_scripted):
    assert run_scripted("gemma4", "Which refund?", []).verdict == "pass"
    cached_result = run_scripted("gemma4", "Which refund?", [])
    assert cached_result.attempts[0].reply.is_cached
    assert cached_result.verdict == "pass"


@pytest.mark.parametrize("family", ["lossy", "ambiguous"])
@pytest.mark.parametrize("script", ["Which order?", "<run>refund 7"])
def test_failed_round_trip_is_logged_and_inconclusive(run_scripted, caplog, family, script):
    assert run_scripted(family, script, []).verdict == "inconclusive"
    assert "the model's tool calls cannot be parsed" in caplog.text


def test_call_in_undeclared_format_is_malformed():
    assert parse_generated_text("undeclared", "<<run refund>> order 7").tool_calls[0]["name"] == ""
    assert parse_generated_text("undeclared", "No refund is due.").tool_calls == ()


def test_text_without_special_tokens_is_parsed_where_that_is_unambiguous():
    reply_text = "At once." + SPECIAL_TOKEN.sub("", REFUND_TEXTS["kimi"])
    assert extract_tool_calls(Reply(reply_text), TOOLS, build_tokenizer("kimi")).tool_calls == (
        REFUND,
    )


def test_text_without_special_tokens_reports_no_calls_where_that_is_ambiguous():
    reply = extract_tool_calls(Reply("Hello."), TOOLS, build_tokenizer("gemma4"))
    assert not reply.reports_tool_calls
    assert reply.notes[0].endswith("drops their special tokens; use --model ubench")


def test_response_template_of_the_tokenizer_is_used():
    tokenizer = make_byte_tokenizer()
    function = {"name": "{name}", "arguments": "{content}"}
    call_field = {
        "open_pattern": r"@(?P<name>\w+)",
        "close": "!",
        "repeats": True,
        "content": "json",
    }
    call_field["transform"] = {"type": "function", "function": function}
    response_fields = {"tool_calls": call_field, "content": {"close": "</s>", "content": "text"}}
    tokenizer.response_template = {"start_anchor": "<assistant>", "fields": response_fields}
    reply_text = f"@refund{REFUND_JSON}!"
    generation = (
        GenerationRequest(tokenizer.encode("<assistant>"), 9),
        Completion(token_ids=tokenizer.encode(reply_text)),
    )
    reply = extract_tool_calls(Reply(reply_text), TOOLS, tokenizer, generation=generation)
    assert reply.tool_calls == (REFUND,)


@pytest.mark.parametrize(
    "family", ["smollm3", "lfm2", "granite_3_3", "undeclared", "kimi", "gptoss", "llama3_1"]
)
def test_history_keeps_every_call_and_result(family):
    calls = [
        {"name": "refund", "arguments": {"code": "FIRST"}},
        {"name": "unlisted", "arguments": {"code": "SECOND"}},
    ]
    tool_results = [Message("tool", "RESULT1"), Message("tool", "RESULT2")]
    history = (
        Message("user", "Hello"),
        *build_assistant_turn("", calls),
        *tool_results,
        Message("assistant", "Done."),
    )
    prompt = render_model_prompt(build_request(*history), build_tokenizer(family))
    missing_texts = [
        expected_text
        for expected_text in ("FIRST", "unlisted", "SECOND", "RESULT1", "RESULT2")
        if expected_text not in prompt
    ]
    assert missing_texts == []
    assert "You can call these tools" not in prompt


@pytest.mark.parametrize("condition", ["==", "!="])
def test_tools_reach_a_template_that_takes_them_depending_on_the_system_turn(condition):
    only_if = f"if tools and messages[0].role {condition} 'system'"
    tokenizer = make_byte_tokenizer(OTHER_TEMPLATES["minimax"].replace("if tools", only_if))
    requests = build_request(), build_request(Message("system", "Be brief."))
    prompts = [render_model_prompt(request, tokenizer) for request in requests]
    assert all("get-hours" in prompt for prompt in prompts)
    assert sum("You can call these tools" in prompt for prompt in prompts) == 1


def test_history_keeps_results_that_the_template_would_drop():
    chat_template = OTHER_TEMPLATES["minimax"].replace(
        "in messages", "in messages if m.role != 'tool'"
    )
    history = (
        Message("user", "Hello"),
        *build_assistant_turn("", [HOURS]),
        Message("tool", "9 to 5"),
    )
    assert "9 to 5" in render_model_prompt(
        Request(history, 9, tools=TOOLS), make_byte_tokenizer(chat_template)
    )


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("smollm3", f"<tool_call>\n{json.dumps(REFUND)}\n</tool_call></s>"),
        ("lfm2", REFUND_TEXTS["lfm2"] + "</s>"),
        ("granite_3_3", REFUND_TEXTS["granite_3_3"] + "</s>"),
        ("qwen3_5_think", f"</think>\n\n{REFUND_TEXTS['qwen3_5_nothink']}</s>"),
        (
            "gptoss",
            f" to=functions.refund<|channel|>commentary json<|message|>{REFUND_JSON}<|call|></s>",
        ),
    ],
)
def test_training_target_is_the_call_in_the_format_of_the_model(family, expected):
    tokenizer = build_tokenizer(family)
    request = build_request()
    target = EngineTarget(make_tiny_model(eos_token_id=0), tokenizer, "")
    [(_, open_format)] = target.tokenize_prompts([request])
    token_ids = target.tokenize_reply(
        target.render_assistant_turn(request, build_assistant_turn("", [REFUND])), open_format
    )
    assert tokenizer.decode(token_ids) == expected


@pytest.mark.model
def test_pretrained_smollm3_tokenizer_keeps_a_call_that_its_template_ignores():
    try:
        tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    except OSError:
        pytest.skip("SmolLM3's tokenizer cannot be downloaded")
    history = Message("user", "Hello"), *build_assistant_turn("", [REFUND]), Message("tool", "done")
    assert not inspect_call_template(tokenizer).renders_calls
    assert get_call_parser(tokenizer).error == ""
    assert json.dumps(REFUND) in render_model_prompt(Request(history, 9, tools=TOOLS), tokenizer)


def test_split_calls_converts_parameter_elements_to_schema_types():
    [call] = split_calls(REFUND_TEXTS["qwen3_5_nothink"], SCHEMAS)[1]
    assert json.dumps(call) == json.dumps(REFUND)


@given(st.sampled_from(sorted(REFUND_TEXTS)), st.data())
def test_call_with_deleted_substring_is_parsed_without_an_exception(family, data):
    reply_text = REFUND_TEXTS[family]
    start_index, end_index = sorted(data.draw(st.integers(0, len(reply_text))) for _ in range(2))
    reply = Reply(reply_text[:start_index] + reply_text[end_index:])
    tokenizer = build_tokenizer(family)
    assert extract_tool_calls(reply, TOOLS, tokenizer, keeps_special_tokens=True).reports_tool_calls
