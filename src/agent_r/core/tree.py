"""A search tree, and the events from which it is built and stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_r.core.protocols import Usage
from agent_r.core.turns import Ending, Opening, Outcome, Turn


@dataclass(frozen=True)
class Planted:
    """The first event of every tree."""

    env: str
    task: int
    opening: Opening
    checkpoint: str
    """The identity of the model that searches."""
    supplied: int = 0
    """How many first steps the user gave. They are never trained on."""


@dataclass(frozen=True)
class Expanded:
    parent: int
    turns: list[Turn]
    usage: Usage
    env_steps: int = 0
    diverged: int = 0
    borrowed: bool = False
    """The reply was written elsewhere in the tree. No model was asked."""


@dataclass(frozen=True)
class Recombined:
    """An attempt to win with the replies known so far."""

    route: list[Turn]
    """Empty if it failed. The outcomes are those at the places that the replies come from."""
    env_steps: int = 0
    diverged: int = 0


@dataclass(frozen=True)
class RolledOut:
    leaf: int
    ending: Ending


@dataclass(frozen=True)
class Completed:
    """The last event. It holds the totals, so that they are known without reading the rest."""

    solved: bool
    nodes: int
    usage: Usage
    env_steps: int
    diverged: int


Event = Planted | Expanded | Recombined | RolledOut | Completed


@dataclass(eq=False, slots=True)
class Node:
    id: int
    parent: Node | None
    turns: tuple[Turn, ...]
    """The whole path from the root. Turns are shared with the ancestors, not copied."""
    children: list[Node] = field(default_factory=list)
    expansions: int = 0
    newest: int = 0
    """Where the children of the latest expansion begin."""
    ending: Ending | None = None
    """Set where a rollout stopped."""
    visits: int = 0
    total_reward: float = 0.0

    @property
    def turn(self) -> Turn:
        return self.turns[-1]

    @property
    def reward(self) -> float:
        return self.turn.outcome.reward if self.turns else 0.0

    @property
    def is_end(self) -> bool:
        """Whether a whole path stops here, as opposed to one that was never followed up."""
        return bool(self.turns) and (self.ending is not None or self.turn.outcome.done)

    def path(self) -> list[Node]:
        """The root first and this node last."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


class Tree:
    """Node ids count up in the order of creation, so a parent always precedes its children."""

    def __init__(self, planted: Planted, events: Iterable[Event] = ()) -> None:
        self.env, self.task = planted.env, planted.task
        self.opening, self.checkpoint = planted.opening, planted.checkpoint
        self.supplied = planted.supplied
        self.root = Node(0, None, ())
        self.nodes = [self.root]
        self.usage = Usage()
        self.expansions = self.env_steps = self.diverged = 0
        self.wins: list[Node] = []
        self.stalled = 0
        """Expansions since the last that took a step, with an answer, that was new to the tree."""
        self._steps: set[tuple[str, Outcome]] = set()
        self.route: list[Turn] = []
        """Steps known to win, until a rollout has followed them."""
        self.recombined_at = 0
        """How many expansions there were at the latest attempt."""
        self.complete = False
        for event in events:
            self.apply(event)

    @property
    def start(self) -> Node:
        """Where the supplied steps end."""
        return self.nodes[self.supplied]

    def apply(self, event: Event) -> None:
        if isinstance(event, Expanded):
            parent = self.nodes[event.parent]
            if not event.borrowed:
                parent.expansions, parent.newest = parent.expansions + 1, len(parent.children)
                self.expansions += len(parent.turns) >= self.supplied
            for turn in event.turns:
                parent.children.append(Node(len(self.nodes), parent, (*parent.turns, turn)))
                self.nodes.append(parent.children[-1])
                if turn.outcome.won:
                    self.wins.append(self.nodes[-1])
            steps = {(t.action, t.outcome) for t in event.turns if not t.outcome.refused}
            self.stalled = self.stalled + 1 if steps <= self._steps else 0
            self._steps |= steps
            self.usage.add(event.usage)
        elif isinstance(event, Recombined):
            self.route, self.recombined_at = event.route, self.expansions
        elif isinstance(event, RolledOut):
            leaf = self.nodes[event.leaf]
            leaf.ending, self.route = event.ending, []
            for node in leaf.path():
                node.visits += 1
                node.total_reward += leaf.reward
        elif isinstance(event, Completed):
            self.complete = True
        if isinstance(event, Expanded | Recombined):
            self.env_steps += event.env_steps
            self.diverged += event.diverged

    def totals(self) -> Completed:
        return Completed(
            bool(self.wins), len(self.nodes), self.usage, self.env_steps, self.diverged
        )
