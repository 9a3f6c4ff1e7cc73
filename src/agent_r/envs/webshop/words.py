"""Text to words, as Lucene's English analyser does it."""

import regex  # type: ignore[import-untyped]

STOP_WORDS = frozenset(
    """a an and are as at be but by for if in into is it no not of on or such that the their then
    there these they this to was will with""".split()  # noqa: SIM905
)

# Unicode's word boundaries (UAX 29), under which `men's`, `3.5` and `size:large` are one word each.
_LETTER, _DIGIT = r"[\p{WB=ALetter}\p{WB=Hebrew_Letter}]", r"\p{WB=Numeric}"
_WITHIN = (
    rf"[{_LETTER}{_DIGIT}\p{{WB=Katakana}}\p{{WB=ExtendNumLet}}\p{{WB=Extend}}\p{{WB=Format}}]"
)
_JOINER = (
    rf"(?<={_LETTER})[\p{{WB=MidLetter}}\p{{WB=MidNumLet}}'](?={_LETTER})"
    rf"|(?<={_DIGIT})[\p{{WB=MidNum}}\p{{WB=MidNumLet}}'](?={_DIGIT})"
)
# Stars and the like are no longer pictographs in Unicode, but were in the benchmark's Lucene.
_PICTOGRAPH = r"[\p{Extended_Pictographic}[\u2600-\u2705--\u2606\u2613\u2686-\u268f]]"
_WORD = regex.compile(
    rf"(?<!_)_*+[{_LETTER}{_DIGIT}\p{{WB=Katakana}}]{_WITHIN}*(?:(?:{_JOINER}){_WITHIN}+)*"
    rf"|[\p{{Han}}\p{{Hiragana}}{_PICTOGRAPH}]\p{{WB=Extend}}*",
    regex.VERSION1,
)


def words_of(text: str) -> list[str]:
    """In lower case, without possessive endings or stop words."""
    found = (
        word[:-2] if word.endswith(("'s", "\u2019s")) else word
        for word in _WORD.findall(text.lower())
    )
    return [word for word in found if word not in STOP_WORDS]
