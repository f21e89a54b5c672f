"""A reconstruction of CSA-GAN (Kang et al., TPAMI 2021), for which no code was released."""
