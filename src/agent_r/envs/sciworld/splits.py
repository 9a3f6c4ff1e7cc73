"""AgentGym's numbering of tasks, and the test ids of ByteDance-Seed/Agent-R (Apache-2.0)."""

from agent_r.core.protocols import Split

VARIATIONS = {
    "boil": 30,
    "melt": 30,
    "freeze": 30,
    "change-the-state-of-matter-of": 30,
    "use-thermometer": 540,
    "measure-melting-point-known-substance": 436,
    "measure-melting-point-unknown-substance": 300,
    "power-component": 20,
    "power-component-renewable-vs-nonrenewable-energy": 20,
    "test-conductivity": 900,
    "test-conductivity-of-unknown-substances": 600,
    "find-living-thing": 300,
    "find-non-living-thing": 300,
    "find-plant": 300,
    "find-animal": 300,
    "chemistry-mix": 32,
    "chemistry-mix-paint-secondary-color": 36,
    "chemistry-mix-paint-tertiary-color": 36,
    "lifespan-longest-lived": 125,
    "lifespan-shortest-lived": 125,
    "lifespan-longest-lived-then-shortest-lived": 125,
    "identify-life-stages-1": 14,
    "identify-life-stages-2": 10,
}
TASKS = [(kind, variation) for kind, count in VARIATIONS.items() for variation in range(count)]
"""By id."""

_TEST_IDS = """
    536 537 538 543 544 547 557 559 565 569 572 573 581 584 606 609 610 616 620 624 631 635 641
    652 657 995 1002 1003 1006 1017 1020 1023 1024 1026 1028 1029 1032 1033 1052 1055 1058 1065
    1066 1068 1074 1088 1093 1095 1111 1112 1131 1134 1135 1816 1821 1822 1824 1831 1835 1838
    1844 1873 1879 1882 1897 1912 1914 1915 1919 1931 1934 1938 1940 1949 1953 1954 1955 1969
    1988 1994 2008 2015 2016 2029 2487 2488 2496 2497 2498 2500 2503 2504 2506 2511 2512 2513
    2521 2527 2531 2546 2548 2552 2555 2559 2563 2569 2573 2577 2581 2582 2589 2619 2621 2625
    2631 2633 2862 2864 2866 2871 2875 2876 2887 2888 2893 2896 2899 2901 2904 2910 2912 2915
    2917 2924 2931 2932 3168 3174 3191 3195 3197 3200 3207 3210 3216 3223 3231 3464 3465 3471
    3482 3483 3485 3488 3490 3491 3494 3496 3515 3518 3519 3523 3524 3533 3766 3782 3789 3794
    3811 3813 3814 3815 3828 3861 3867 3895 3931 4048 4050 4059 4159 4170 4175 4176 4178 4283
    4284 4287 4288 4292 4294 4295 4296 4297 4299 4307 4312 4327 4335 4336
"""
_TEST = [int(id_) for id_ in _TEST_IDS.split()]
_OTHERS = sorted(set(range(len(TASKS))) - set(_TEST))
# Ids are ordered by kind, so a stride keeps the mix of kinds.
_VALIDATION = _OTHERS[20::40]

SPLITS: dict[Split, list[int]] = {
    "train": sorted(set(_OTHERS) - set(_VALIDATION)),
    "validation": _VALIDATION,
    "test": _TEST,
}
