"""Supervised fine-tuning. Only `trainer` and `packed_forward` import torch."""
