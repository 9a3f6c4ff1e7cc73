"""Supervised fine-tuning. Only `trainer`, `team`, `packed_forward` and `adoption` import torch."""
