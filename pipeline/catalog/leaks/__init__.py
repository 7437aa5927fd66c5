"""Keeps what a model is trained on out of what it is scored on."""
