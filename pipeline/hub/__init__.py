"""Loads transformers models from huggingface.co or a folder. No code from a model's repository is ever run."""
