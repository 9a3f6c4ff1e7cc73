"""Joining a bad beginning to a good ending, with the environment as the authority."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from agent_r.core import reflection
from agent_r.core.actor import Actor
from agent_r.core.simulator import Simulator
from agent_r.core.turns import Move, Outcome, Turn, reward_of, same_text
from agent_r.revise.cleaning import drop_needless, mask_refused
from agent_r.revise.settings import ReviseSettings

_REPAIR_WIDTH = 4
_REPAIR_TEMPERATURE = 1.0


@dataclass(frozen=True)
class Spliced:
    turns: list[Turn]
    """Empty if the splice is dropped."""
    failure: str = ""
    """Why its replay failed, whether or not it was repaired."""
    drop_reason: str = ""


@dataclass(frozen=True)
class Splicer:
    simulator: Simulator
    settings: ReviseSettings
    threshold: float
    """The reward that an example must earn."""
    find_actor: Callable[[Simulator], Awaitable[Actor | None]]

    async def good(self, turns: Sequence[Turn], supplied: int) -> Spliced:
        context = _with_loss(turns[:supplied], False)
        return await self._finish(context, _with_loss(turns[supplied:], True), "")

    async def revision(
        self, bad: Sequence[Turn], ending: Sequence[Turn], words: str, rng: Random
    ) -> Spliced:
        """`bad` as context, then a reflection in `words`, then `ending` as the target."""
        context = _with_loss(bad, False)
        if self.settings.reflection == "stock":
            move = Move(rng.choice(reflection.STOCK_THOUGHTS), reflection.STOCK_ACTION)
            answer = Outcome(reflection.STOCK_ANSWER, reward_of(bad))
            context.append(Turn(self.simulator.env.write(move), move.action, answer, loss=True))
            words = ""
        return await self._finish(context, _with_loss(ending, True), words)

    async def _finish(self, context: list[Turn], ending: list[Turn], words: str) -> Spliced:
        turns, failure, cut = context + ending, "", len(context)
        if self.settings.replay:
            turns, failure = await self._replay(turns)
        if failure and len(turns) < cut:
            return Spliced([], failure, "unrepeatable")
        if failure:
            repairable = self.settings.repair_requests and cut
            if not (actor := await self.find_actor(self.simulator) if repairable else None):
                return Spliced([], failure, "no_model_to_repair" if repairable else failure)
            if not (turns := await self._repair(actor, turns, cut, words)):
                return Spliced([], failure, "repair_failed")
        if self.settings.clean:
            turns = mask_refused(turns)
        if self.settings.clean and self.settings.replay and self.simulator.env.hides_nothing:
            turns = await drop_needless(self.simulator, turns, cut)
        if not any(turn.loss for turn in turns[cut:]):
            return Spliced([], failure, "nothing_to_train")
        return Spliced(self._reflect(turns, cut, words), failure)

    async def _replay(self, recorded: Sequence[Turn]) -> tuple[list[Turn], str]:
        """The turns that still hold, with their true outcomes, and why the rest do not.

        A reply was written after certain observations. Once one differs, later replies are void.
        """
        turns: list[Turn] = []
        state = self.simulator.root
        for old in recorded:
            state, now = await self.simulator.advance(state, old)
            seen, same = old.outcome.observation, self.simulator.env.same
            if not same_text(now.observation, seen) and same(now.observation, seen):
                now = replace(now, observation=seen)  # later replies may quote these very words
            new = replace(old, outcome=now)
            if now.done:
                won = now.reward >= self.threshold
                return ([*turns, new], "") if won else (turns, "reward_not_reached")
            if not same_text(now.observation, seen):
                if now.refused:
                    return turns, "action_refused"
                return [*turns, new], "observation_changed"
            turns.append(new)
        return turns, "" if reward_of(turns) >= self.threshold else "reward_not_reached"

    async def _repair(self, actor: Actor, turns: list[Turn], cut: int, words: str) -> list[Turn]:
        """The actor goes on from the true state. Steps that are refused or lose are drawn again."""
        for attempt in range(self.settings.repair_requests):
            if len(turns) > cut and words:
                turns[cut] = self._opened_by(turns[cut], words)
            moves = await actor.propose(turns, _REPAIR_WIDTH, _REPAIR_TEMPERATURE, attempt)
            tried = [await self.simulator.play(turns, move) for move in moves]
            usable = [
                turn
                for turn in tried
                if not turn.outcome.refused
                and (not turn.outcome.done or turn.outcome.reward >= self.threshold)
            ]
            if usable:
                actions = [turn.action for turn in turns]
                best = max(usable, key=lambda new: (new.outcome.reward, new.action not in actions))
                turns.append(best.trained(True))
                if best.outcome.reward >= self.threshold:
                    return turns
        return []

    def _reflect(self, turns: list[Turn], cut: int, words: str) -> list[Turn]:
        """Open the first corrective turn, and put right any reflection that the model wrote."""
        first = next(index for index in range(cut, len(turns)) if turns[index].loss)
        for index in range(first, len(turns)):
            turn, corrective = turns[index], index == first and bool(words)
            move = self.simulator.env.read(turn.reply)
            own = reflection.is_reflection(move) and not reflection.is_stock_wait(move)
            if not corrective and not (own and turn.loss and self.settings.clean):
                continue
            if index and turns[index - 1].outcome.refused and not (corrective and index == cut):
                turns[index] = self._opened_by(turn, reflection.reflect_on(turns[index - 1], ""))
            else:
                turns[index] = self._opened_by(turn, words if corrective else "")
        return turns

    def _opened_by(self, turn: Turn, words: str) -> Turn:
        env = self.simulator.env
        move = Move(env.read(turn.reply).thought, turn.action)
        return replace(turn, reply=env.write(reflection.with_reflection(move, words)))


def _with_loss(turns: Sequence[Turn], loss: bool) -> list[Turn]:
    return [turn.trained(loss) for turn in turns]
