"""Stopping at a user's limit on requests or tokens."""

from collections.abc import Sequence

from pydantic import PositiveInt

from agent_r.core.errors import BudgetSpent
from agent_r.core.protocols import Completion, Model, Request, Usage
from agent_r.core.section import Section
from agent_r.core.turns import Message


class BudgetSettings(Section):
    requests: PositiveInt | None = None
    """Stop one command after this many model requests."""
    tokens: PositiveInt | None = None
    """Stop one command after this many prompt and completion tokens."""


class Budget:
    """What one command has spent, over all its models."""

    def __init__(self, limits: BudgetSettings) -> None:
        self._limits, self.spent = limits, Usage()

    async def start_request(self) -> None:
        tokens = self.spent.prompt_tokens + self.spent.completion_tokens
        for name, used in (("requests", self.spent.requests), ("tokens", tokens)):
            if (limit := getattr(self._limits, name)) and used >= limit:
                raise BudgetSpent(
                    f"Stopped at budget.{name} = {limit}. Finished work is stored: "
                    "run the command again to go on."
                )
        self.spent.requests += 1

    def finish_request(self, usage: Usage) -> None:
        self.spent.add(usage)
        self.spent.requests -= 1  # the first was counted when it started


class Wrapped(Model):
    """A model that passes everything on to another."""

    def __init__(self, inner: Model) -> None:
        self.inner, self.identity = inner, inner.identity

    @property
    def context_tokens(self) -> int:  # type: ignore[override]
        return self.inner.context_tokens

    def count_tokens(self, messages: Sequence[Message]) -> int:
        return self.inner.count_tokens(messages)

    async def sample(self, request: Request) -> Completion:
        return await self.inner.sample(request)


class Metered(Wrapped):
    def __init__(self, inner: Model, budget: Budget) -> None:
        super().__init__(inner)
        self._budget = budget

    async def sample(self, request: Request) -> Completion:
        await self._budget.start_request()
        completion = await self.inner.sample(request)
        self._budget.finish_request(completion.usage)
        return completion
