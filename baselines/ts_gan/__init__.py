"""TS-GAN (Davis et al., BMVC 2020): a GAN and autoencoder conditioned on frame-level labels."""
