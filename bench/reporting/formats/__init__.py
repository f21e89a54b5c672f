"""One module for each output format. They escape and lay out text, and compute no scores."""
