"""Plans, image sources, and the runner that writes a plan's images."""
