from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from agent_r.core.section import Section


class SearchSettings(Section):
    rollouts: PositiveInt = 32
    """Walks from the root to the end of an episode, for each task."""
    depth: PositiveInt = 30
    """The most steps in a rollout."""
    width: PositiveInt = 4
    """Replies sampled at each expansion."""
    exploration: NonNegativeFloat = 0.25
    """UCT's constant `c`."""
    temperature: NonNegativeFloat = 1.0
    """The sampling temperature."""
    min_p: float = Field(default=0.02, ge=0, le=1)
    """Never draw a token with less than this share of the likeliest one's chance. Such slips would
    be trained on wherever their action wins. Among servers, only vLLM, SGLang and
    llama-server are asked for it."""
    expansions: NonNegativeInt = 64
    """The most model requests for one tree; 0 for no limit."""
    wins: NonNegativeInt = 2
    """Stop a tree once it holds this many wins; 0 never stops early."""
    guided: bool = True
    """Use what the environment said: keep one reply an action, take a win at once, and go through
    a refused or repeated step only when nothing else is left."""
    recombine: bool = True
    """With `guided`, also try to win with the replies that a tree holds, in another order. Only
    where the environment has snapshots and hides nothing."""
    patience: NonNegativeInt = 2
    """With `guided`, a rollout is lost after more than this many refusals in a row."""
    stall: NonNegativeInt = 12
    """With `guided`, give up a tree without a win after this many requests in a row that bring only
    refusals and steps that it already holds; 0 never does."""
    resamples: NonNegativeInt = 2
    """With `guided`, how often a node that keeps giving new refusals is sampled again: before
    search goes through one of them, and wherever the node leads to a win."""
    mistakes: NonNegativeInt = 12
    """With `guided` and `resamples`, go on sampling beside a tree's first win, without `min_p`,
    until this many steps there are refused or new ones become rare. These examples are cheap."""
    prefixes: str | None = None
    """A file of replies after which each task's search begins."""
