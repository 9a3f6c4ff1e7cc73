"""The shop's search: bm25s, set up to rank as the benchmark's Lucene does."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean

import bm25s  # type: ignore[import-untyped]
import numpy as np
from Stemmer import Stemmer  # type: ignore[import-not-found]

from agent_r.core.seeds import seeded
from agent_r.envs.webshop.catalogue import Product
from agent_r.envs.webshop.words import words_of

_HITS = 50
_K1, _B = 0.9, 0.4
_EXACT_LENGTHS, _LENGTH_BITS = 24, 4


class _Document(list[int]):
    """Lucene keeps a document's length in one byte, and the rounding reorders close hits."""

    def __len__(self) -> int:
        length = super().__len__()
        excess = max(length - _EXACT_LENGTHS, 0)
        return length - excess % (1 << max(excess.bit_length() - _LENGTH_BITS, 0))


class Index:
    def __init__(self, products: Sequence[Product]) -> None:
        self._products = products
        self._by_asin = sorted(products, key=lambda product: product.asin)  # breaks ties
        self._stemmer = Stemmer("porter", 2**16)
        terms = [self._terms(_searchable(product)) for product in self._by_asin]
        vocabulary = {term: id_ for id_, term in enumerate(dict.fromkeys(chain(*terms)))}
        documents = [_Document(map(vocabulary.__getitem__, each)) for each in terms]
        # Lucene divides by the true mean length and bm25s by the rounded one. This evens that out.
        slope = _K1 * _B * fmean(map(len, documents)) / fmean(map(len, terms))
        k1 = _K1 * (1 - _B) + slope
        self._bm25 = bm25s.BM25(k1=k1, b=slope / k1, method="lucene")
        self._bm25.index((documents, vocabulary), show_progress=False)

    def search(self, query: str) -> list[Product]:
        match query.split(" "):
            case ["<r>", *_]:
                return seeded(query).sample(self._products, min(_HITS, len(self._products)))
            case ["<c>", category, *_]:
                return [each for each in self._products if each.category == category]
            case ["<q>", *words]:
                return [each for each in self._products if each.query == " ".join(words).strip()]
        scores = self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(self._terms(query)))
        best = np.argsort(-scores, kind="stable")[:_HITS]
        return [self._by_asin[at] for at in best[scores[best] > 0]]

    def _terms(self, text: str) -> list[str]:
        stem = self._stemmer.stemWord
        return [stem(word) if len(word) > 2 else word for word in words_of(text)]


def _searchable(product: Product) -> str:
    options = (f"{name}: {', '.join(values)}" for name, values in product.options.items())
    return " ".join([product.title, product.description, *product.bullets[:1], *options])
