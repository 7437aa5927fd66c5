"""Models of transformers, by their name on huggingface.co or their folder. No code from a repository is ever run."""
