"""Token prices, and the spending limit of a run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import NamedTuple

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.errors import UbenchError
from ubench_tasks.targets.call_error import CallError

_TOKENS_PER_PRICE_UNIT = 1e6


class _Prices(NamedTuple):
    """The prices of a million tokens."""

    prompt: float
    reply: float


class Budget:
    """Admits concurrent calls only while the sum of their maximum costs fits the limit.

    That requires a provider that respects token limits. Calls run one at a time until the first has
    shown that it does, and after any that has not. So at most one call can overspend.
    """

    def __init__(self, options: TargetOptions) -> None:
        """Read `price` and `budget` from `options`. Without `budget`, spending is unlimited.

        Raise `UbenchError` if the price is malformed, or if there is a budget without a price.
        """
        price_text = options.get("price")
        cost_limit = options.get("budget")
        if cost_limit is not None and not price_text:
            raise UbenchError("--budget requires --price IN,OUT, each per million tokens")
        self._prices = _parse_prices(price_text) if price_text else None
        self._cost_limit = inf if cost_limit is None else cost_limit
        self._total_cost = 0.0
        self._respects_token_limits: bool | None = None
        """None until the first call has ended."""
        self._reserved_costs: list[float] = []
        self._reservation_released = asyncio.Condition()

    def compute_cost(self, prompt_tokens: int, reply_tokens: int) -> float | None:
        """Return the cost of these token counts, or None if no price is configured."""
        if self._prices is None:
            return None
        unscaled_cost = prompt_tokens * self._prices.prompt + reply_tokens * self._prices.reply
        return unscaled_cost / _TOKENS_PER_PRICE_UNIT

    def record_cost(self, cost: float, max_cost: float) -> None:
        """Add the `cost` of a finished call to the total spent.

        A cost within the estimate `max_cost` allows concurrent calls under a budget. Once any call
        exceeds its estimate, they stay disallowed.
        """
        self._total_cost += cost
        if self._respects_token_limits is not False:
            self._respects_token_limits = cost <= max_cost

    @asynccontextmanager
    async def reserve_cost(self, min_cost: float, max_cost: float) -> AsyncIterator[None]:
        """Wait until a call may start, and reserve `max_cost` while the block runs.

        A call starts beside others if `max_cost` fits the budget, and alone if `min_cost` does.
        Otherwise this raises `CallError`.
        """
        if self._cost_limit == inf:
            yield
            return
        async with self._reservation_released:
            await self._reservation_released.wait_for(
                lambda: not self._reserved_costs or self._can_run_concurrently(max_cost)
            )
            if self._total_cost + min_cost > self._cost_limit:
                raise CallError(f"not sent: the budget of {self._cost_limit:g} is exhausted")
            self._reserved_costs.append(max_cost)
        try:
            yield
        finally:
            self._reserved_costs.remove(max_cost)
            async with self._reservation_released:
                self._reservation_released.notify_all()

    def _can_run_concurrently(self, max_cost: float) -> bool:
        """Return whether a call costing up to `max_cost` may start while others are in progress.

        The spent, reserved and new costs must fit the budget together. Also, at least one call must
        have finished, and none may have exceeded its estimated maximum cost.
        """
        worst_case_cost = self._total_cost + sum(self._reserved_costs) + max_cost
        return bool(self._respects_token_limits) and worst_case_cost <= self._cost_limit


def _parse_prices(price_text: str) -> _Prices:
    """Parse `--price IN,OUT`, the prices per million prompt tokens and reply tokens.

    Raise `UbenchError` unless `price_text` is two finite, non-negative numbers.
    """
    with suppress(ValueError):
        prompt_price, reply_price = map(float, price_text.split(","))
        if 0 <= prompt_price < inf and 0 <= reply_price < inf:
            return _Prices(prompt_price, reply_price)
    raise UbenchError(
        f"--price must be IN,OUT, two non-negative prices per million tokens, got {price_text!r}"
    )
