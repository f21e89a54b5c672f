"""VATr (Pippi et al., CVPR 2023): a GAN whose transformer queries a style with Unifont glyphs."""
