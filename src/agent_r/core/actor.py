"""A model playing one task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import PositiveInt

from agent_r.core.context import ask
from agent_r.core.errors import AgentRError, ContextOverflow
from agent_r.core.protocols import Model, Usage
from agent_r.core.section import Section
from agent_r.core.seeds import derive_seed
from agent_r.core.simulator import Simulator
from agent_r.core.turns import Move, Turn


class PlaySettings(Section):
    max_tokens: PositiveInt = 512
    """The longest reply, in tokens."""
    stock_wait: bool = False
    """Answer `wait` after a stock thought with `ok.`, without asking the environment."""
    nearest_action: bool = False
    """Replace an action that cannot be parsed by the nearest valid one. ScienceWorld offers it."""


@dataclass
class Actor:
    model: Model
    simulator: Simulator
    max_tokens: int
    seed: int
    """Already mixed with the iteration and the purpose."""
    usage: Usage = field(default_factory=Usage)

    async def propose(
        self, turns: Sequence[Turn], n: int, temperature: float, attempt: int = 0, min_p: float = 0
    ) -> list[Move]:
        """`n` moves to follow `turns`, or none if the conversation has outgrown the context."""
        env, task = self.simulator.env, self.simulator.task
        seed = derive_seed(self.seed, env.name, task, [turn.reply for turn in turns], attempt)
        try:
            completion = await ask(
                self.model,
                self.simulator.opening.conversation,
                turns,
                n=n,
                temperature=temperature,
                max_tokens=self.max_tokens,
                seed=seed,
                min_p=min_p,
            )
        except ContextOverflow:
            if turns:
                return []
            raise AgentRError(
                f"{env.name} task {task} does not fit the model's {self.model.context_tokens} "
                f"tokens with {self.max_tokens} kept for the reply. Lower play.max_tokens or "
                "raise model.context_tokens."
            ) from None
        self.usage.add(completion.usage)
        return [env.read(text) for text in completion.texts]
