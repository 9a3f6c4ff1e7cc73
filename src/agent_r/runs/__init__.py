"""The run folder, and files that go in and out of it."""
