"""The paper's task ids, from ByteDance-Seed/Agent-R (Apache-2.0)."""

from agent_r.core.protocols import Split


def _ids(spans: str) -> list[int]:
    bounds = [span.split("-") for span in spans.split()]
    return [id_ for span in bounds for id_ in range(int(span[0]), int(span[-1]) + 1)]


_PAPER_TRAIN = _ids("""
    31-139 181-183 185-194 196-215 217-222 224-228 230-238 240-242 244-253 255-264 266-286
    288-301 303-322 324-361 363-375 377-380 383-384 386-403 405-419 445-446 448-452 455 459
    462-464 466 469-472 475 477 480-482 484 489 491-492 495-496 501-502 504 506 510-511
    513-514 517-518 520 523 528 531-532 537
""")
# Ids are ordered by depth, so a stride keeps the mix of depths.
_VALIDATION = _PAPER_TRAIN[5::6]

SPLITS: dict[Split, list[int]] = {
    "train": sorted(set(_PAPER_TRAIN) - set(_VALIDATION)),
    "validation": _VALIDATION,
    "test": _ids("0-30 140-180 420-444 533-535"),
}
