"""The training loop, its data pipeline and the checkpoint format."""
