"""What the shoppers want, in the benchmark's order."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random

from agent_r.envs.webshop.catalogue import Product

_BENCHMARK_SEED = 233


@dataclass(frozen=True, slots=True)
class Goal:
    product: Product
    options: dict[str, str]
    ceiling: int | None

    @property
    def text(self) -> str:
        options = ", and ".join(f"{name}: {value}" for name, value in self.options.items())
        price = f", and price lower than {self.ceiling:.2f} dollars" if self.ceiling else ""
        return f"{self.product.instruction}{' with ' * bool(options)}{options}{price}"


def make_goals(products: Iterable[Product]) -> list[Goal]:
    """By id. The draws are the benchmark's own, call for call."""
    rng, goals = Random(_BENCHMARK_SEED), []
    for product in products:
        if product.instruction is not None:
            above = [amount for amount in range(10, 1000, 10) if amount > product.price][:4]
            ceiling = max(rng.sample(above, 2)) if len(above) >= 2 else None
            names = sorted(product.options)
            for values in itertools.product(*(product.options[name] for name in names)):
                goals.append(Goal(product, dict(zip(names, values, strict=True)), ceiling))
    Random(_BENCHMARK_SEED).shuffle(goals)
    return goals
