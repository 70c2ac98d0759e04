"""`lm_eval --model ubench --model_args pretrained=KIND:NAME`: any target as lm-eval's model."""

from collections import Counter
from collections.abc import Sequence
from copy import replace
from typing import Any, NoReturn

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM, CacheHook
from lm_eval.models.utils import normalize_gen_kwargs

from ubench_tasks.bridges import exit_on_ubench_error
from ubench_tasks.bridges.documents import PromptText, ReplyText, decode_case, is_greedy_decoding
from ubench_tasks.records import Message, Request
from ubench_tasks.runner.evidence import apply_capabilities
from ubench_tasks.runner.plan import serialize_case_fields, validate_case_inputs
from ubench_tasks.targets import open_target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.model_version import compute_model_version
from ubench_tasks.targets.prompting.prompts import TRANSCRIPT_STOP

_DEFAULT_MAX_TOKENS = 256
_IGNORED_ARGUMENTS = ("batch_size", "max_batch_size", "device")
"""lm-eval passes these to every model."""


class TargetLM(LM):
    """An lm-eval backend that generates with a ubench target, such as a function or an API."""

    tokenizer_name = "ubench"

    def __init__(self, model: str, **model_arguments: Any) -> None:
        """Open the target `model`, with lm-eval's `model_arguments` as its options.

        `batch_size`, `max_batch_size` and `device` are ignored.
        """
        super().__init__()
        for argument_name in _IGNORED_ARGUMENTS:
            model_arguments.pop(argument_name, None)
        self._target = open_target(model, **model_arguments)

    def identify_model(self) -> str:
        """Return the wrapped target's version hash, which is recorded with its runs."""
        return compute_model_version(self._target).version

    def set_cache_hook(self, cache_hook: CacheHook) -> NoReturn:
        """Exit, since lm-eval's `--use_cache` cannot detect a change to the target."""
        raise SystemExit("ubench: --use_cache would keep stale replies; give app_version instead")

    def apply_chat_template(self, messages: Sequence[dict[str, str]], **_: object) -> str:
        """Return the contents of `messages` joined by blank lines, with the messages attached.

        No template is applied, since the target receives the attached messages.
        """
        turns = tuple(Message(message["role"], message["content"]) for message in messages)
        prompt_text = "\n\n".join(turn.content for turn in turns)
        return PromptText.from_request(prompt_text, Request(turns, 0))

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        """Return the target's reply to each of `requests`, or exit if one is an error."""
        target_requests = []
        repeat_counts = Counter[int]()
        for instance in requests:  # lm-eval repeats a case by listing its instance again
            request = self._build_request(instance)
            target_requests.append(replace(request, repeat=repeat_counts[id(instance)]))
            repeat_counts[id(instance)] += 1
        with exit_on_ubench_error():
            replies = GenerationClient().generate_replies(self._target, target_requests)
        for instance, reply in zip(requests, replies, strict=True):
            if reply.error:  # lm-eval has no inconclusive verdict
                exit_with_case_error(instance, str(reply.redact_secrets().error))
        capabilities = self._target.capabilities
        return [
            ReplyText.from_reply(apply_capabilities(capabilities, request, reply))
            for request, reply in zip(target_requests, replies, strict=True)
        ]

    def _build_request(self, instance: Instance) -> Request:
        """Convert lm-eval's request `instance`, a prompt and generation settings, to a `Request`.

        It includes the case's fields if the target accepts them. Exit if `instance` asks for
        sampling, or if the target cannot be sent the inputs of its case.
        """
        prompt, generation_kwargs = instance.args[:2]
        settings = normalize_gen_kwargs(generation_kwargs, _DEFAULT_MAX_TOKENS)
        if not is_greedy_decoding(settings):
            raise SystemExit(
                f"ubench: {self._target.name} accepts only `until` and `max_gen_toks` as "
                f"generation settings, got {generation_kwargs}"
            )
        if isinstance(prompt, PromptText):
            request = prompt.request
        else:
            request = Request((Message("user", prompt),), 0)
        if instance.task_name.startswith("ubench_"):
            with exit_on_ubench_error():
                case = decode_case(instance.doc)
                validate_case_inputs(case, self._target)
            if self._target.capabilities.accepts_case_fields:
                request = replace(request, fields=serialize_case_fields(case, request))
        stop_strings = tuple(stop for stop in settings["until"] if stop and stop != TRANSCRIPT_STOP)
        return replace(request, max_new_tokens=settings["max_gen_toks"], stop=stop_strings)

    def loglikelihood(self, requests: list[Instance], disable_tqdm: bool = False) -> NoReturn:
        """Exit, since a target can only generate text."""
        raise SystemExit(f"ubench: {self._target.name} does not support log-likelihood requests")

    loglikelihood_rolling = loglikelihood


def exit_with_case_error(instance: Instance, message: str) -> NoReturn:
    """Stop lm-eval with `message`, prefixed by the task and document of `instance`."""
    raise SystemExit(f"ubench: {instance.task_name}, case {instance.doc_id}: {message}") from None
