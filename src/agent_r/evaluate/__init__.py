"""Scoring a model by plain play, and deciding between two."""
