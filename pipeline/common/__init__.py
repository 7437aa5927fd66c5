"""Files, digests, processes and clocks. Nothing here knows of training."""
