"""Sequences of token ids."""

Tokens = tuple[int, ...]


def shared_length(first: Tokens, second: Tokens) -> int:
    if first == second:
        return len(first)
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
