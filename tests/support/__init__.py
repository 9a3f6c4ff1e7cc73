"""Scripted models, small environments and tiny transformers for the tests."""
