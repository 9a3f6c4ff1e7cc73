"""Generation on transformers models: token ids in, token ids out."""
