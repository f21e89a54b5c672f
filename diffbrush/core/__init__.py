"""Layers, diffusion, glyphs and training interfaces that all methods share."""
