"""Which files there are, with their labels and splits: a source lists entries, and `load` makes catalogs of them."""
