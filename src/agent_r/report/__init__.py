"""Looking at runs. Nothing here writes to a run's work, or loads an environment or a model."""

MAX_MEGABYTES = 10.0
"""The size of a one-file report, unless another is given."""
