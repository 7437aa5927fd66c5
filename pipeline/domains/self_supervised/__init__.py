"""Learning without labels: two views of a clip, hidden patches, and the next frames."""
