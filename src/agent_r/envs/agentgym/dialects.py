"""The three servers' ways of saying the same things. A `Game` lasts from one reset to the next."""

from abc import ABC, abstractmethod
from typing import Annotated

from pydantic import BaseModel, Field

from agent_r.core.errors import AgentRError
from agent_r.core.turns import Outcome
from agent_r.envs.agentgym.link import Link, TimedOut
from agent_r.envs.sciworld.rules import Menus, opening_of, outcome_of
from agent_r.envs.webshop.rules import parse_action

_Reward = Annotated[float, Field(ge=0, le=1)]


class _Created(BaseModel):
    id: int


class Game(ABC):
    key = "id"
    """The id's name in a request."""

    def __init__(self, link: Link, id_: int) -> None:
        self._link, self._id = link, {self.key: id_}

    @staticmethod
    async def create(link: Link) -> int:
        return (await link.post("create", _Created)).id

    @abstractmethod
    async def reset(self, task: int) -> str: ...

    @abstractmethod
    async def step(self, action: str) -> Outcome: ...


class _Crafted(BaseModel):
    observation: str
    reward: _Reward
    done: bool


class TextCraftGame(Game):
    async def reset(self, task: int) -> str:
        try:
            return (await self._link.post("reset", _Crafted, **self._id, data_idx=task)).observation
        except TimedOut as error:  # a sound server takes a millisecond, and this one never recovers
            raise AgentRError(
                f"{error}. Old TextCraft servers grow slower with every reset. Restart it, update "
                "AgentGym, or leave out --env-url to use the built-in engine."
            ) from None

    async def step(self, action: str) -> Outcome:
        answer = await self._link.post("step", _Crafted, **self._id, action=action)
        refused = answer.observation.startswith(("Could not ", "Wrong item format"))
        return Outcome(answer.observation, answer.reward, answer.done, refused)


class _Loaded(BaseModel):
    task_description: str
    observation: str


class _Moved(BaseModel):
    observation: str
    score: Annotated[float, Field(ge=-100, le=100)]
    """The running total. `reward` is only the change."""
    done: bool


class SciWorldGame(Game):
    async def reset(self, task: int) -> str:
        self._menus = Menus()
        answer = await self._link.post("reset", _Loaded, **self._id, data_idx=task)
        return opening_of(answer.task_description, answer.observation)

    async def step(self, action: str) -> Outcome:
        action = self._menus.to_game(action)
        answer = await self._link.post("step", _Moved, **self._id, action=action)
        return outcome_of(self._menus.from_game(answer.observation), answer.score, answer.done)


class _Shopped(BaseModel):
    state: str
    reward: _Reward
    done: bool


class _Offered(BaseModel):
    clickables: list[str]


class WebShopGame(Game):
    key = "env_idx"

    @staticmethod
    async def create(link: Link) -> int:
        return await link.post("create", int)

    async def reset(self, task: int) -> str:
        self._page, _ = await self._link.post(
            "reset", tuple[str, None], **self._id, session_id=task
        )
        return self._page

    async def step(self, action: str) -> Outcome:
        if not (parsed := parse_action(action)):
            return Outcome(self._page, refused=True)
        answer = await self._link.post("step", _Shopped, **self._id, action=action)
        (verb, label), before, self._page = parsed, self._page, answer.state
        # A refused click and a chosen option both leave the page as it was.
        refused = verb == "click" and self._page == before and not await self._offers(label)
        return Outcome(self._page, answer.reward, answer.done, refused)

    async def _offers(self, label: str) -> bool:
        offered = await self._link.get("available_actions", _Offered, **self._id)
        return label in offered.clickables and label != "search"
