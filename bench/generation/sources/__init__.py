"""Image sources: a checkpoint, a plug-in generator, a control or a directory of external images."""
