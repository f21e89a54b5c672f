"""The networks behind the metrics. Callers pass in the weights; nothing here downloads them."""
