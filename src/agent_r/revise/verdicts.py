"""Asking a model about one step, and reading its answer strictly."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

from agent_r.core.context import ask
from agent_r.core.errors import ContextOverflow
from agent_r.core.grammar import without_reasoning
from agent_r.core.protocols import Environment, Model
from agent_r.core.seeds import derive_seed
from agent_r.core.turns import Message, Opening, Turn

Label = Literal["good", "bad", "uncertain", "unreadable"]

_ROLE = """\
You review an agent's work, one step at a time. These were the agent's instructions:

"""
_QUESTION = """
Was that last step a sound move towards the goal, given what the agent could know? Give your \
reasons in a sentence or two. Then end with one line: `Judgement: Good` if it helps, \
`Judgement: Bad` if it is clearly an error, or `Judgement: Uncertain` if you cannot tell."""

_LABEL = re.compile(r"\bjudge?ment[*_\"'` ]*(?:[:=\-\u2013\u2014\uff1a]|\n|is\b)", re.I)
_VERDICT = re.compile(r"[\W_]*(good|bad|uncertain)[*_\"'`\]> ]*(?:$|[.,;!(:\-\u2013\u2014])", re.I)
_ALTERNATIVE = re.compile(r"\W*(?:or )?\W*(?:good|bad|uncertain)\b", re.I)


@dataclass(frozen=True)
class Verdict:
    label: Label
    """`unreadable` is treated as `uncertain`, and counted apart."""
    reasons: str = ""


def read_verdict(reply: str) -> Verdict:
    """Only a plain last verdict counts: "not good" and "Good or Bad" are unreadable."""
    text = without_reasoning(reply)
    if not (labels := list(_LABEL.finditer(text))):
        return Verdict("unreadable")
    line = text[labels[-1].end() :].lstrip("*_: \t\r\n").partition("\n")[0].strip()
    verdict = _VERDICT.match(line)
    if not verdict or _ALTERNATIVE.match(line, verdict.end()):
        return Verdict("unreadable")
    reasons = re.sub(r"(?i)[\s*#`]*(?:final)?[\s*#`]*$", "", text[: labels[-1].start()])
    return Verdict(cast(Label, verdict[1].lower()), " ".join(reasons.split()))


def without_score(env: Environment, turn: Turn) -> Turn:
    shown = env.for_critic(turn.outcome.observation)
    if shown == turn.outcome.observation:
        return turn
    return replace(turn, outcome=replace(turn.outcome, observation=shown))


def for_judge(
    env: Environment, opening: Opening, turns: Sequence[Turn]
) -> tuple[Opening, list[Turn]]:
    """What `Judge.judge` may be given."""
    start = Opening(opening.instructions, env.for_critic(opening.observation))
    return start, [without_score(env, turn) for turn in turns]


@dataclass(frozen=True)
class Judge:
    """Shows actions and observations only: no thought, no reward, and no other path."""

    model: Model
    max_tokens: int
    seed: int

    async def judge(self, opening: Opening, turns: Sequence[Turn]) -> Verdict:
        def compose(shown: Sequence[Turn]) -> list[Message]:
            steps = "".join(
                f"\nAction: {turn.action}\nObservation: {turn.outcome.observation}\n"
                for turn in shown
            )
            task = f"The task:\n{opening.observation}\n\nThe agent's steps:\n{steps}{_QUESTION}"
            return [Message("system", _ROLE + opening.instructions), Message("user", task)]

        seed = derive_seed(self.seed, opening.observation, [turn.action for turn in turns])
        try:
            completion = await ask(
                self.model,
                compose,
                turns,
                n=1,
                temperature=0,
                max_tokens=self.max_tokens,
                seed=seed,
            )
        except ContextOverflow:
            return Verdict("unreadable")
        return read_verdict(completion.texts[0])
