"""Randomness that depends on what is being drawn, never on order or timing."""

import hashlib
import json
import random


def digest(*parts: object) -> str:
    """A hash of JSON values that is the same in every process."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=12).hexdigest()


def derive_seed(*parts: object) -> int:
    """31 bits, because some servers store a seed in a signed 32-bit integer."""
    return int(digest(*parts), 16) % 2**31


def seeded(*parts: object) -> random.Random:
    return random.Random(digest(*parts))
