"""From search trees to examples."""
