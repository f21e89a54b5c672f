"""CONSTANT (Le et al., WACV 2026): diffusion with quantised styles and contrastive losses."""
