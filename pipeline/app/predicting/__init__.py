"""Runs a trained model on other files, for its scores, its predictions or its features."""
