"""A small shop in the benchmark's file format, and a careless shopper."""

import json
import re
from itertools import product

KINDS = {"mug": "Kitchen", "kettle": "Kitchen", "scarf": "Clothing", "lamp": "Lighting"}
FINISHES = {"Alder": "hand made", "Birch": "easy clean", "Cedar": "light weight"}
OPTIONS = {"Color": ["Red", "Navy/White"], "Size": ["Small", "Medium", "Rectangular"]}
GOALS = len(KINDS) * len(FINISHES) * 6


def write_catalogue(folder):
    listings, notes = [], {}
    for number, (kind, maker) in enumerate(product(KINDS, FINISHES)):
        asin, finish = f"T{number:09}", FINISHES[maker]
        listings.append(
            {
                "asin": asin,
                "name": f"{maker} {kind.title()}",
                "full_description": f"An everyday {kind}, {finish}.",
                "small_description": ["Comes in a box. ", "Guaranteed for a year."],
                "pricing": "$5.00 - $45.00" if maker == "Cedar" else f"${12 + number}.50",
                "customization_options": {"Style": None}
                | {name: [{"value": v} for v in values] for name, values in OPTIONS.items()},
                "query": f"{kind}s",
                "category": KINDS[kind].lower(),
                "product_category": f"Home \u203a {KINDS[kind]} \u203a {kind}",
            }
        )
        notes[asin] = {
            "attributes": [finish],
            "instruction": f"Find me a {kind} that is {finish}",
            "instruction_attributes": [finish],
        }
    bare = {"asin": "T-BARE", "name": "Gift Card", "pricing": "", "customization_options": ""}
    listings += [bare, listings[0] | {"name": "Repeat"}, bare | {"asin": "nan"}]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "items_shuffle_1000.json").write_text(json.dumps(listings, indent=1))
    (folder / "items_ins_v2_1000.json").write_text(json.dumps(notes, indent=1))
    return folder


def shop_carelessly(messages, rng, mistakes=0.35):
    """Plays from the conversation alone, as a model would."""
    wish = re.search(r"a (\w+) that is (.+) with color: (.+), and size: (\w+)", messages[1].content)
    kind, finish, *wanted = wish.groups()
    maker = next(maker for maker in FINISHES if FINISHES[maker] == finish)
    page = messages[-1].content.split(" [SEP] ")
    if "Buy Now" in page and f"{maker} {kind.title()}" in page:
        chosen = _chosen(messages)
        action = next((f"click[{v}]" for v in wanted if v not in chosen), "click[Buy Now]")
    elif f"{maker} {kind.title()}" in page:
        action = f"click[{page[page.index(f'{maker} {kind.title()}') - 1]}]"
    else:
        action = f"search[{finish} {kind}]"
    if rng.random() < mistakes:
        slips = ["click[Buy Now]", "click[the best one]", "search[gift card]", "look"]
        action = rng.choice([*slips, f"click[{rng.choice(page)}]"])
    return f"Thought: On we go.\nAction: {action}"


def _chosen(messages):
    chosen = {}
    for reply, page in zip(messages[2::2], messages[3::2], strict=True):
        label = reply.content.rpartition("click[")[2].removesuffix("]")
        if "Total results" in page.content:
            chosen = {}
        elif "Buy Now" in page.content:
            for name, values in OPTIONS.items():
                if label in [value.replace("/", " | ").lower() for value in values]:
                    chosen[name] = label
    return chosen.values()


def shop_verdict(messages, rng):
    """Blames an action that left a page without options as it was, and any purchase."""
    *_, before, after = [
        "",
        *re.findall(r"(?:Observation: |The task:\n)(.*)", messages[-1].content),
    ]
    wrong = "Thank you" in after or (before == after and "Buy Now" not in after)
    return f"I read this: {after[-200:]}\nJudgement: {'Bad' if wrong else 'Good'}"
