"""Generates replies with a target, reusing those in the reply cache and the journal."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from copy import replace
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol

from ubench_tasks.config.run_config import ProgressCallback
from ubench_tasks.records import Reply, Request, Usage
from ubench_tasks.redaction import SECRETS
from ubench_tasks.targets import Target
from ubench_tasks.targets.cache import ReplyCache, open_cache

_MISSING_REPLY = Reply(error="the target gave no reply")


@dataclass(frozen=True)
class PendingBatch:
    """A batch of requests, split into those that have a reply and those that need a call."""

    replies: dict[int, Reply]
    """The replies known so far, by request index."""
    calls: list[tuple[Request, list[int]]]
    """Each request to send, with the indices of all requests that its reply answers."""
    reply_cache: ReplyCache | None


@contextmanager
def open_pending_batch(
    target: Target, requests: Sequence[Request], *, use_cache: bool, reuse: bool = True
) -> Iterator[PendingBatch]:
    """Yield `requests` split into cached replies and the calls to make, sorted by priority.

    Equal requests share one call, as do the repeats of a deterministic target, unless they measure
    latency or `target` cannot be cached. With `use_cache`, the reply cache of `target` stays open
    in the block. Without `reuse`, every request is a call, and the cache is opened only for
    writing.
    """
    identity = target.identity()
    with open_cache(identity) if identity and use_cache else nullcontext() as reply_cache:
        batch = PendingBatch({}, [], reply_cache)
        indices_by_request: dict[Request, list[int]] = {}
        for request_index, request in enumerate(requests):
            if identity is None or request.is_timed or not reuse:
                batch.calls.append((request, [request_index]))
            elif request.repeat and target.capabilities.is_deterministic:
                first_repeat = replace(request, repeat=0)
                indices_by_request.setdefault(first_repeat, []).append(request_index)
            else:
                indices_by_request.setdefault(request, []).append(request_index)
        for request, request_indices in indices_by_request.items():
            cached_reply = reply_cache.get_reply(request) if reply_cache else None
            if cached_reply and not cached_reply.is_redacted:
                batch.replies.update(dict.fromkeys(request_indices, cached_reply))
            else:
                batch.calls.append((request, request_indices))
        batch.calls.sort(key=lambda call: call[0].priority)
        yield batch


class Journal(Protocol):
    """Stores the replies of a run as they arrive, so that the run can be resumed."""

    def register_target(self, target: Target) -> None:
        """Prepare to store the replies of `target`. This precedes its first call."""

    def pop_reply(self, target: Target, request: Request) -> Reply | None:
        """Pop the reply of `target` to `request` that an interrupted run saved, or return None."""

    def add_reply(self, target: Target, request: Request, reply: Reply) -> None:
        """Store the `reply` of `target` to `request`, so that a resumed run can reuse it."""

    def advance_progress(self, target: Target, reply_count: int) -> None:
        """Count `reply_count` more replies of `target` towards the progress of the run."""


@dataclass(frozen=True)
class GenerationClient:
    """Makes the calls of one run, through the reply cache and the journal."""

    cache: bool = True
    progress: ProgressCallback | None = None
    usage: dict[str, Usage] = field(default_factory=dict)
    """The calls, tokens, cost and time so far, by target name."""
    journal: Journal | None = None
    on_reply: Callable[[Request, Reply], None] | None = None
    reuse: bool = True
    """If False, every request is a call, but its reply is still saved."""

    def generate_replies(
        self,
        target: Target,
        requests: Sequence[Request],
        should_save: Callable[[Request, Reply], bool] = lambda *_: True,
    ) -> list[Reply]:
        """Return the reply of `target` to each of `requests`, in order, reusing saved replies.

        A new reply is saved to the cache and the journal (the log for resuming a run) only if
        `should_save` accepts it, and it has no error and no secret. It also updates the usage and
        progress, and passes new replies to `on_reply`. A request that the target leaves unanswered
        gets an error reply.
        """
        if not requests:
            return []
        SECRETS.add_environment()
        journal = self.journal
        with open_pending_batch(target, requests, use_cache=self.cache, reuse=self.reuse) as batch:
            if journal:
                batch = self._apply_journal(target, batch, journal)
                journal.advance_progress(target, len(batch.replies))
            with closing(self._iter_new_replies(target, batch)) as new_replies:
                for request, request_indices, reply in new_replies:
                    # A reply with a secret can be stored only redacted, so it is generated again.
                    if (
                        reply.error is None
                        and reply.redact_secrets() is reply
                        and should_save(request, reply)
                    ):
                        if batch.reply_cache and not request.is_timed:
                            batch.reply_cache.save_reply(request, reply)
                        if journal:
                            journal.add_reply(target, request, reply)
                    batch.replies.update(dict.fromkeys(request_indices, reply))
                    if self.on_reply:
                        self.on_reply(requests[request_indices[0]], reply)
                    if journal:
                        journal.advance_progress(target, len(request_indices))
        return [batch.replies.get(index, _MISSING_REPLY) for index in range(len(requests))]

    def get_saved_replies(self, target: Target, requests: Sequence[Request]) -> list[Reply | None]:
        """Return the saved reply of `target` to each of `requests`, or None. This makes no call.

        Replies come from the cache, or from those that an interrupted run saved, which are
        consumed.
        """
        with open_pending_batch(target, requests, use_cache=self.cache) as batch:
            if self.journal:
                batch = self._apply_journal(target, batch, self.journal)
        return [batch.replies.get(index) for index in range(len(requests))]

    def _apply_journal(self, target: Target, batch: PendingBatch, journal: Journal) -> PendingBatch:
        """Return `batch` without the calls to `target` that `journal` can answer.

        `journal` has the replies of an interrupted run, and `target` is registered with it. They
        are moved into `batch.replies`, marked as cached; redacted ones are discarded. If `reuse` is
        off, `batch` is returned unchanged.
        """
        journal.register_target(target)
        if not self.reuse:
            return batch
        remaining_calls = []
        for request, request_indices in batch.calls:
            reply = journal.pop_reply(target, request)
            if reply and not reply.is_redacted:
                batch.replies.update(dict.fromkeys(request_indices, replace(reply, is_cached=True)))
            else:
                remaining_calls.append((request, request_indices))
        return replace(batch, calls=remaining_calls)

    def _iter_new_replies(
        self, target: Target, batch: PendingBatch
    ) -> Generator[tuple[Request, list[int], Reply]]:
        """Load `target`, make the calls of `batch`, and yield (request, indices, reply) on arrival.

        The indices are those of all requests in the batch that the reply answers. It also adds to
        the usage totals and reports progress. Without calls, `target` is not loaded.
        """
        requests = [request for request, _ in batch.calls]
        if not requests:
            return
        target_usage = self.usage.setdefault(target.name, Usage())
        if self.progress:
            self.progress(0, len(requests))
        target.load()
        start_time = perf_counter()
        indexed_replies = target.generate(requests)
        try:
            for completed_count, (call_index, reply) in enumerate(indexed_replies, start=1):
                target_usage.add_reply(reply)
                request, request_indices = batch.calls[call_index]
                yield request, request_indices, reply
                if self.progress:
                    self.progress(completed_count, len(requests))
        finally:
            # A traceback would keep the generator alive, and with it the calls in flight.
            if isinstance(indexed_replies, Generator):
                indexed_replies.close()
        target_usage.seconds += perf_counter() - start_time
