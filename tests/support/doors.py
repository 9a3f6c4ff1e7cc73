"""A game small enough for a tiny transformer: open two doors in the order that the sign gives."""

from itertools import permutations

from agent_r import Environment, Move, Outcome

COLOURS = ("red", "green", "blue", "pink", "grey")
ORDERS = list(permutations(COLOURS, 2))


class Corridor:
    def __init__(self, doors):
        self.observation = f"sign {' '.join(doors)}"
        self.closed = list(doors)

    def step(self, action):
        if action != f"open {self.closed[0]}":
            return Outcome("locked", refused=True)
        self.closed.pop(0)
        return Outcome("opened", reward=float(not self.closed), done=not self.closed)


class Doors(Environment):
    name = "doors"
    instructions = "open doors"

    def tasks(self, split=None):
        ids = range(len(ORDERS))
        held_out = {"validation": [1, 6, 11, 16], "test": [3, 8, 13, 18]}
        if split == "train":
            return [id_ for id_ in ids if not any(id_ in part for part in held_out.values())]
        return held_out.get(split, ids)

    def start(self, task):
        return Corridor(ORDERS[task])

    def solve(self, task):
        return [Move("", f"open {colour}") for colour in ORDERS[task]]
