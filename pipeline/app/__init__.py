"""Config becomes plain objects here, and commands put them to work. The only package that imports Hydra."""
