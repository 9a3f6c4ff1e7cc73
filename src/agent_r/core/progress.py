"""How a run tells its user what it is doing."""


class Progress:
    """Silent. Subclass it to show progress."""

    def begin(self, stage: str, total: float) -> None:
        """A stage of `total` units of work starts, and the one before it is over."""

    def advance(self, amount: float) -> None:
        """More of the present stage is done."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def expect(self, seconds: float) -> None:
        """The whole run should need about this much longer."""


class Share:
    """One unit of a stage, reported in fractions, since all tasks are under way together."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._reported = progress, 0.0

    def reach(self, fraction: float) -> None:
        fraction = max(self._reported, min(fraction, 1.0))
        self._progress.advance(fraction - self._reported)
        self._reported = fraction
