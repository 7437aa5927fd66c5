# Searches with Optuna, and needs the `search` extra. The same command goes on after a kill. For example:
# `clipline train -m hydra/sweeper=search 'optimizer.lr=tag(log, interval(1e-4, 1e-1))' 'model=choice(tiny,motion)'`.
_target_: hydra_plugins.clipline_search.SearchSweeper
n_trials: 20 # in all, so raise it to extend a search
n_jobs: 1 # the trials that are handed to the launcher at a time. With joblib, it is at least the launcher's n_jobs.
seed: 0 # of the choice of settings
prune: true # ends a trial that is behind the median, once a third of its epochs are done
