"""One-DM (Dai et al., ECCV 2024): diffusion conditioned on one reference and on its edge map."""
