"""Each stage over many tasks, reading from and writing to a run folder."""
