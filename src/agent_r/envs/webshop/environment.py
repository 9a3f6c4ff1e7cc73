"""WebShop in this process, on the benchmark's data files."""

from functools import cache, partial
from typing import Literal

from agent_r.core.errors import AgentRError
from agent_r.envs.prompt_options import PromptOptions
from agent_r.envs.webshop.catalogue import read_products
from agent_r.envs.webshop.data import find_data
from agent_r.envs.webshop.goals import make_goals
from agent_r.envs.webshop.nouns import tagged_nouns
from agent_r.envs.webshop.rules import WebShopRules
from agent_r.envs.webshop.visit import Visit


class WebShopOptions(PromptOptions):
    data: str | None = None
    """The folder of the data files. By default AGENT_R_WEBSHOP_DATA, or what `fetch` brought."""
    tagger: Literal["en_core_web_lg", "en_core_web_sm"] | None = None
    """The spaCy model that finds a title's nouns, for the reward. With none, every word counts."""
    price_seed: int = 0
    """Fixes the true price of each product that shows a range."""


class WebShop(WebShopRules):
    def __init__(self, options: WebShopOptions | None = None) -> None:
        options = options or WebShopOptions()
        super().__init__(options)
        try:
            from agent_r.envs.webshop.index import Index
            from agent_r.envs.webshop.reward import Nouns, reward
            from agent_r.envs.webshop.words import words_of
        except ModuleNotFoundError as error:
            raise AgentRError(
                f"WebShop needs the package {error.name}. Install agent-r with its `webshop` "
                'extra: `pip install ".[webshop]"` in its folder.'
            ) from None
        self.products = read_products(find_data(options.data), options.price_seed)
        self.goals = make_goals(self.products)
        self.goal_count = len(self.goals)
        self.index = Index(self.products)
        nouns: Nouns = cache(words_of)
        if options.tagger:
            titles = [product.title for product in self.products]
            nouns = tagged_nouns(titles, options.tagger).__getitem__
        self.score = partial(reward, nouns=nouns)

    def start(self, task: int) -> Visit:
        return Visit(self.goals[task], self.index.search, self.score)
