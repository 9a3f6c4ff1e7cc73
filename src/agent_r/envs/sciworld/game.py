"""One episode, on the package's raw step. All of this blocks, and runs on the JVM's thread."""

from collections import deque
from typing import TYPE_CHECKING

from agent_r.core.errors import Outage
from agent_r.core.turns import Outcome
from agent_r.envs.sciworld.nearest import nearest_actions
from agent_r.envs.sciworld.rules import UNPARSED, Menus, opening_of, outcome_of
from agent_r.envs.sciworld.splits import TASKS

if TYPE_CHECKING:
    from agent_r.envs.sciworld.jvm import World

_RECENT_ACTIONS = 3


class Game:
    def __init__(self, world: World, task: int, max_moves: int, gold: bool = False) -> None:
        self._jvm, self._java, self._max_moves = world.jvm, world.game, max_moves
        self._menus = Menus()
        self._recent: deque[str] = deque(maxlen=_RECENT_ACTIONS)
        # Always a load: after a gold path has been made, `reset` makes it again.
        self._java.load(*TASKS[task], "", gold)
        # It holds every variation of every task, and the next load makes a new one.
        getattr(self._java, "taskMaker_$eq")(None)
        if (room := self._java.step("look around")).startswith("ERROR"):
            raise Outage(f"ScienceWorld could not load task {task}: {room}")
        self.observation = opening_of(self._java.getTaskDescription(), room)

    def step(self, action: str) -> Outcome:
        java = self._java
        sent = self._menus.to_game(action).encode(errors="replace").decode()  # lone surrogates
        observation = self._menus.from_game(java.step(sent))
        if observation != UNPARSED:
            self._recent.append(action)
        done = java.getCompleted() or java.getNumMoves() > self._max_moves
        return outcome_of(observation, round(100 * java.getScore()), done)

    def nearest(self, action: str) -> list[str]:
        valid = self._jvm.strings(self._java.getValidActionObjectCombinations())
        in_view = f"{self._java.freeActionLook()} {self._java.freeActionInventory()}"
        return nearest_actions(action, valid, self._recent, in_view)

    def play_gold_path(self) -> list[str]:
        """Its actions as an agent would give them: with our menu numbers, and up to the end."""
        actions, arrived = [], False
        for action in self._jvm.strings(self._java.getGoldActionSequence()):
            if arrived and not action.startswith(("look around", "open door", "go ")):
                actions.append("look around")  # free, and the path would act on things unseen
            outcome = self.step(shown := self._menus.as_shown(action))
            if outcome.observation != UNPARSED:
                actions.append(shown)
            arrived = action.startswith("go ") and outcome.observation.startswith("You move")
            if outcome.done:
                break
        return actions
