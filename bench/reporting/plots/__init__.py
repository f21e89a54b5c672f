"""One module for each kind of plot: scores, loss curves and sample grids."""
