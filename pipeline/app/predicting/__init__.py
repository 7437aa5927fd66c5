"""From files that a run has never seen to its predictions or features."""
