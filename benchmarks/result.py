from dataclasses import dataclass

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Result:
    """Two costs of the same work, so that a ratio above 1 is in our favour."""

    name: str
    ours: float
    baseline: float
    unit: str
    notes: str

    def row(self) -> dict[str, object]:
        figures = {"ours": self.ours, "baseline": self.baseline, "ratio": self.baseline / self.ours}
        return figures | {"unit": self.unit, "notes": self.notes}
