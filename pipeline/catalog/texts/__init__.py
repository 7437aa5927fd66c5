"""Captions and conversations, as people keep them."""
