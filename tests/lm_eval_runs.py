"""Runs a benchmark of the current project through lm-eval."""

from itertools import count

from lm_eval import simple_evaluate
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager

from ubench_tasks import load
from ubench_tasks.bridges.export import export_benchmarks
from ubench_tasks.bridges.lm_eval_logs import decode_replies

UNIQUE_NAMES = (f"bridged{number}" for number in count())  # Unitxt remembers a card by its name


class LmEvalRun:
    """Exports the benchmark `name`, evaluates `model` on it, and holds lm-eval's results."""

    def __init__(self, name, model, model_args=None, *, metadata=None, output_path=None, **options):
        export_benchmarks([load(name)], load(name).path.parent)
        task_name, tracker = f"ubench_{name}", EvaluationTracker(output_path=output_path)
        task_manager = TaskManager(include_path="tasks", include_defaults=False, metadata=metadata)
        options = {"apply_chat_template": True, "device": "cpu", "bootstrap_iters": 0} | options
        evaluation = simple_evaluate(
            model,
            model_args,
            tasks=[task_name],
            task_manager=task_manager,
            evaluation_tracker=tracker,
            **options,
        )
        self.samples = evaluation.pop("samples")[task_name]
        self.metrics = evaluation["results"][task_name]
        self.passes_gates = self.metrics.get("passes_gates,none")
        self.replies = [reply for sample in self.samples for reply in decode_replies(sample["doc"])]
        if output_path:
            tracker.save_results_aggregated(evaluation, {task_name: self.samples})
            tracker.save_results_samples(task_name, self.samples)


class ScriptedBackend(LM):
    """Returns `text`, truncated at the token limit if it has a `tokenizer`."""

    tokenizer_name = "scripted"
    loglikelihood = loglikelihood_rolling = None

    def __init__(self, text, tokenizer=None):
        super().__init__()
        self.text, self.tokenizer = text, tokenizer

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return chat_history[-1]["content"]

    def generate_until(self, requests):
        if self.tokenizer is None:
            return [self.text] * len(requests)
        token_ids = self.tokenizer.encode(self.text)
        return [
            self.tokenizer.decode(token_ids[: request.args[1]["max_gen_toks"]])
            for request in requests
        ]
