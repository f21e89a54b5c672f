"""`compare`: paired significance tests between checkpoints or between generated sets."""
