"""TrOCR (Li et al., 2023) for inference, without importing transformers."""
