"""`hydra/sweeper=search`: a search with Optuna that can be interrupted, continued and extended."""
