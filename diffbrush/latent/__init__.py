"""The conditional latent diffusion model that DiffBrush, One-DM and CONSTANT share."""
