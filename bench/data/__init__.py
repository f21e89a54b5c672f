"""Image sets, their manifests, and the datasets that are split into them."""
