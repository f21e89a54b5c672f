"""The evaluation models: networks that are trained in order to compute a score."""
