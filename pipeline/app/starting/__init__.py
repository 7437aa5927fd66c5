"""What a job does before its first step: its checks, and taking over the state of a stored run."""
