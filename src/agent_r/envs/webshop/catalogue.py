"""The benchmark's two data files, read by its rules."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel, field_validator

from agent_r.core.errors import AgentRError
from agent_r.core.seeds import seeded
from agent_r.core.user_files import parse_row, read_rows

PRODUCTS, ATTRIBUTES = "items_shuffle_1000.json", "items_ins_v2_1000.json"
_AMOUNT = re.compile(r"\$\s*(\d[\d,]*(?:\.\d+)?)")
_PRICE_IF_NONE = 100.0


@dataclass(frozen=True, eq=False)
class Product:
    asin: str
    title: str
    description: str
    bullets: list[str]
    options: dict[str, list[str]]
    price_range: list[float]
    """One amount, or the lowest and the highest."""
    price: float
    query: str
    category: str
    category_levels: frozenset[str]
    attributes: list[str]
    instruction: str | None
    wanted_attributes: list[str]
    """Those that the instruction asks for."""

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${amount}" for amount in self.price_range)


class _Choice(BaseModel):
    value: str


class _Listing(BaseModel):
    asin: str
    name: str
    full_description: str = ""
    small_description: list[str] | str = ""
    pricing: str | None = None
    customization_options: dict[str, list[_Choice] | None] = {}
    query: str = ""
    category: str = ""
    product_category: str = ""

    @field_validator("customization_options", mode="before")
    @classmethod
    def _empty_is_none(cls, options: Any) -> Any:
        return options or {}


class _Notes(BaseModel):
    attributes: list[str] = []
    instruction: str | None = None
    instruction_attributes: list[str] | None = None


def read_products(folder: Path, price_seed: int = 0) -> list[Product]:
    """In file order, which fixes the task ids."""
    notes: dict[str, _Notes] = {}
    for place, row in read_rows(folder / ATTRIBUTES):
        notes |= parse_row(RootModel[dict[str, _Notes]], place, row).root
    products: dict[str, Product] = {}
    for place, row in read_rows(folder / PRODUCTS):
        listing = parse_row(_Listing, place, row)
        if (asin := listing.asin) != "nan" and len(asin) <= 10 and asin not in products:
            products[asin] = _product(listing, notes.get(asin) or _Notes(), price_seed)
    if not any(product.instruction is not None for product in products.values()):
        raise AgentRError(
            f"No product in {folder / PRODUCTS} has an instruction in {ATTRIBUTES}. "
            "Use two files that belong together."
        )
    return list(products.values())


def _product(listing: _Listing, notes: _Notes, price_seed: int) -> Product:
    amounts = [float(text.replace(",", "")) for text in _AMOUNT.findall(listing.pricing or "")]
    amounts, bullets = amounts[:2] or [_PRICE_IF_NONE], listing.small_description
    return Product(
        asin=listing.asin,
        title=listing.name,
        description=listing.full_description,
        bullets=bullets if isinstance(bullets, list) else [bullets],
        options={
            name.lower(): [choice.value.strip().replace("/", " | ").lower() for choice in choices]
            for name, choices in listing.customization_options.items()
            if choices is not None
        },
        price_range=amounts,
        price=seeded("price", price_seed, listing.asin).uniform(amounts[0], amounts[-1]),
        query=listing.query.lower().strip(),
        category=listing.category,
        category_levels=frozenset(map(str.strip, listing.product_category.split("\u203a"))),
        attributes=notes.attributes,
        instruction=notes.instruction,
        wanted_attributes=notes.instruction_attributes or [],
    )
