"""Supervised fine-tuning. Its settings, report, encoding, packing and mixing need no torch."""
