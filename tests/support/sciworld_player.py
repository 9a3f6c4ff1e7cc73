"""An imperfect ScienceWorld player, and a replay of its examples that shares no code with ours."""

import re
import shutil
from importlib.util import find_spec

import psutil

MISSING = not (shutil.which("java") and find_spec("scienceworld"))
MISTAKES = (
    "fly to the moon",  # not parsed
    "eat air",  # refused, at the cost of a move
    "open door",  # a menu, in most rooms
    "focus on air",  # fatal
    "go to hallway",  # leaves what the task needs behind
    "wait1",
)
_NOT_DONE = ("No known action", "Unknown action", "The door is not open")


class Clumsy:
    """Follows a gold path, by the task's opening, from wherever it has got to."""

    def __init__(self, paths, mistakes):
        self.paths, self.mistakes = paths, mistakes

    def __call__(self, messages, rng):
        path, reached = self.paths[messages[1].content], 0
        for reply, answer in zip(messages[2::2], messages[3::2], strict=True):
            taken = reached < len(path) and action_in(reply.content) == path[reached]
            reached += taken and not answer.content.startswith(_NOT_DONE)
        action = path[min(reached, len(path) - 1)]
        if (options := options_in(messages[-1].content)) and not action.isdigit():
            action = rng.choice(sorted(options))
        elif rng.random() < self.mistakes:
            action = rng.choice(MISTAKES)
        return f"Thought: On we go.\nAction: {action}"


def action_in(reply):
    return reply.rpartition("Action:")[2].strip()


def options_in(observation):
    return dict(re.findall(r"^(\d+):\t(.*)", observation, re.M))


def score_in_package(package, kind, variation, messages):
    """What an exported row's actions earn in the package's own JVM, from 0 to 1."""
    package.load(kind, variation)
    answer = package.server.step("look around")
    for shown, reply in zip(messages[1::2], messages[2::2], strict=True):
        if package.server.getCompleted() or package.server.getScore() < 0:
            break  # in its own order of objects, a circuit may light a step sooner
        action = action_in(reply["content"])
        if chosen := options_in(shown["content"]).get(action):
            action = next(n for n, text in options_in(answer).items() if text == chosen)
        answer = package.server.step(action)
    return round(package.server.getScore(), 2)


def java_under(process=None):
    children = (process or psutil.Process()).children(recursive=True)
    return [child for child in children if child.name() == "java"]
