"""`clipline audit`: wrong labels and near copies. `clipline check` looks for the copies too."""
