"""Mock servers of hosted reasoning models, following each service's API reference and SDK types.

Each reasons for `REASONING_TOKENS` tokens, and then echoes the question. If tools are offered,
it calls the first and echoes its result. It refuses the question "refuse".
"""

import time

from aiohttp import web

API_KEY = "key-of-the-stand-in"
REASONING_TOKENS, PROMPT_TOKENS, ANSWER_TOKENS = 300, 20, 5
TOOL_ARGUMENTS = {"order": 7}
RETRY_DELAY_SECONDS = 0.7


class MockProvider:
    """Records each request, and rejects the first `rate_limited_count` with HTTP 429."""

    def __init__(self, rate_limited_count=0, answer=str):
        self.rate_limited_count, self.answer = rate_limited_count, answer
        self.bodies, self.request_times, self.bad_request_count, self.reply_tokens = [], [], 0, []

    async def handle_request(self, request):
        """Record the aiohttp `request`, and return the provider's response to it."""
        self.bodies.append(body := await request.json())
        self.request_times.append(time.monotonic())
        if not self.has_valid_key(request):
            return self.build_key_error()
        if len(self.bodies) <= self.rate_limited_count:
            return self.build_rate_limit_error()
        response = self.build_response(body)
        self.bad_request_count += response.status == 400
        return response

    def allocate_tokens(self, max_tokens, reasoning_tokens=REASONING_TOKENS):
        """Split `max_tokens` into reasoning and answer tokens, and record their total."""
        self.reply_tokens.append(total_tokens := min(max_tokens, reasoning_tokens + ANSWER_TOKENS))
        return min(total_tokens, reasoning_tokens), max(total_tokens - reasoning_tokens, 0)


class MockOpenAI(MockProvider):
    """OpenAI's chat completions for a reasoning model."""

    def has_valid_key(self, request):
        return request.headers.get("Authorization") == f"Bearer {API_KEY}"

    def build_error(self, status, message, code, param=None, headers=None):
        error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
        return web.json_response({"error": error}, status=status, headers=headers)

    def build_key_error(self):
        return self.build_error(401, "Incorrect API key provided.", "invalid_api_key")

    def build_rate_limit_error(self):
        headers = {
            "x-ratelimit-remaining-tokens": "0",
            "x-ratelimit-reset-tokens": f"{RETRY_DELAY_SECONDS}s",
        }
        return self.build_error(429, "Rate limit reached.", "rate_limit_exceeded", headers=headers)

    def build_response(self, body):
        for parameter_name in ("max_tokens", "stop"):
            if parameter_name in body:
                message = (
                    f"Unsupported parameter: '{parameter_name}' is not supported with this model."
                )
                return self.build_error(400, message, "unsupported_parameter", parameter_name)
        if body.get("temperature", 1) != 1:
            message = "Unsupported value: 'temperature' does not support 0 with this model."
            return self.build_error(400, message, "unsupported_value", "temperature")
        if "chat_template_kwargs" in body:
            message = "Unknown parameter: 'chat_template_kwargs'."
            return self.build_error(400, message, "unknown_parameter", "chat_template_kwargs")
        is_reasoning_off = body.get("reasoning_effort") == "none"
        reasoning_tokens, answer_tokens = self.allocate_tokens(
            body["max_completion_tokens"], 0 if is_reasoning_off else REASONING_TOKENS
        )
        last_message = body["messages"][-1]
        if last_message["content"] == "refuse" and (refusal := self.build_refusal()):
            return refusal
        message = {
            "role": "assistant",
            "content": self.answer(last_message["content"]) if answer_tokens else "",
        }
        finish_reason = "stop" if answer_tokens == ANSWER_TOKENS else "length"
        if last_message["content"] == "refuse":
            message |= {"content": None, "refusal": "I cannot help with that."}
        elif answer_tokens and body.get("tools") and last_message["role"] == "user":
            function = {"name": body["tools"][0]["function"]["name"], "arguments": '{"order":7}'}
            tool_call = {"id": "call_1", "type": "function", "function": function}
            message, finish_reason = (
                message | {"content": None, "tool_calls": [tool_call]},
                "tool_calls",
            )
        usage = {
            "prompt_tokens": PROMPT_TOKENS,
            "completion_tokens": reasoning_tokens + answer_tokens,
            "total_tokens": PROMPT_TOKENS + reasoning_tokens + answer_tokens,
            "completion_tokens_details": {"reasoning_tokens": reasoning_tokens},
        }
        metadata = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m"}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return web.json_response(metadata | {"choices": [choice], "usage": usage})

    def build_refusal(self):
        """Return the provider's content filter response, or None if the model itself refuses."""


class MockAzure(MockOpenAI):
    """Azure OpenAI, with its own authentication, retry headers and content filter."""

    def has_valid_key(self, request):
        return request.headers.get("api-key") == API_KEY and "api-version" in request.query

    def build_rate_limit_error(self):
        headers = {"retry-after-ms": str(round(1000 * RETRY_DELAY_SECONDS)), "retry-after": "60"}
        return self.build_error(
            429, "Requests have exceeded the rate limit.", "429", headers=headers
        )

    def build_refusal(self):
        return self.build_error(400, "The prompt was filtered.", "content_filter", "prompt")


class MockAnthropic(MockProvider):
    """Anthropic's Messages API, which reasons only if the request enables thinking."""

    def has_valid_key(self, request):
        return (
            request.headers.get("x-api-key") == API_KEY and "anthropic-version" in request.headers
        )

    def build_error(self, status, error_type, message, headers=None):
        data = {"type": "error", "error": {"type": error_type, "message": message}}
        return web.json_response(data, status=status, headers=headers)

    def build_key_error(self):
        return self.build_error(401, "authentication_error", "invalid x-api-key")

    def build_rate_limit_error(self):
        return self.build_error(429, "rate_limit_error", "Too many requests.", {"retry-after": "1"})

    def build_response(self, body):
        is_thinking = body.get("thinking", {}).get("type") in ("enabled", "adaptive")
        if is_thinking and body.get("temperature", 1) != 1:
            message = "`temperature` may only be set to 1 when thinking is enabled."
            return self.build_error(400, "invalid_request_error", message)
        if any(not stop.strip() for stop in body.get("stop_sequences", ())):
            message = "stop_sequences: each stop sequence must contain non-whitespace"
            return self.build_error(400, "invalid_request_error", message)
        reasoning_tokens, answer_tokens = self.allocate_tokens(
            body["max_tokens"], REASONING_TOKENS if is_thinking else 0
        )
        last_block = body["messages"][-1]["content"][-1]
        last_text = last_block.get("text") or last_block["content"]
        content_parts, stop_reason = [{"type": "text", "text": self.answer(last_text)}], "end_turn"
        if last_text == "refuse":
            content_parts, stop_reason = [], "refusal"
        elif body.get("tools") and last_block["type"] == "text":
            tool_call = {"id": "toolu_1", "name": body["tools"][0]["name"], "input": TOOL_ARGUMENTS}
            content_parts, stop_reason = [{"type": "tool_use", **tool_call}], "tool_use"
        if is_thinking:
            content_parts.insert(0, {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"})
        metadata = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": reasoning_tokens + answer_tokens}
        stop_fields = {"stop_reason": stop_reason, "stop_sequence": None, "usage": usage}
        return web.json_response(metadata | {"content": content_parts} | stop_fields)


class MockGemini(MockProvider):
    """Gemini's generateContent API."""

    def has_valid_key(self, request):
        return API_KEY in (request.headers.get("x-goog-api-key"), request.query.get("key"))

    def build_error(self, code, status, message, error_type, **detail):
        details = [{"@type": f"type.googleapis.com/google.rpc.{error_type}", **detail}]
        error = {"code": code, "message": message, "status": status, "details": details}
        return web.json_response({"error": error}, status=code)

    def build_key_error(self):
        message = "API key not valid."
        return self.build_error(
            400, "INVALID_ARGUMENT", message, "ErrorInfo", reason="API_KEY_INVALID"
        )

    def build_rate_limit_error(self):
        return self.build_error(
            429, "RESOURCE_EXHAUSTED", "Quota.", "RetryInfo", retryDelay=f"{RETRY_DELAY_SECONDS}s"
        )

    def build_response(self, body):
        generation_config = {
            key.replace("_", "").lower(): value for key, value in body["generationConfig"].items()
        }
        reasoning_tokens, answer_tokens = self.allocate_tokens(generation_config["maxoutputtokens"])
        last_part = body["contents"][-1]["parts"][-1]
        tool_result = last_part.get("function_response") or last_part.get("functionResponse")
        last_text = (
            next(iter(tool_result["response"].values())) if tool_result else last_part["text"]
        )
        content_parts = [{"text": self.answer(last_text)}] if answer_tokens else []
        if answer_tokens and body.get("tools") and not tool_result:
            [[declaration, *_]] = body["tools"][0].values()
            content_parts = [
                {"functionCall": {"name": declaration["name"], "args": TOOL_ARGUMENTS}}
            ]
        finish_reason = "STOP" if answer_tokens == ANSWER_TOKENS else "MAX_TOKENS"
        candidate = {
            "content": {"role": "model", "parts": content_parts},
            "finishReason": finish_reason,
        }
        usage = {
            "promptTokenCount": PROMPT_TOKENS,
            "candidatesTokenCount": answer_tokens,
            "thoughtsTokenCount": reasoning_tokens,
            "totalTokenCount": PROMPT_TOKENS + reasoning_tokens + answer_tokens,
        }
        response_body = {"candidates": [candidate]}
        if last_text == "refuse":
            response_body = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
        return web.json_response(response_body | {"usageMetadata": usage, "modelVersion": "m"})
