"""DiffBrush, a diffusion model that generates a text line in the style of one reference line."""

from pkgutil import extend_path

# This package would otherwise hide a user's `diffbrush/` directory that has no `__init__.py`.
__path__ = list(dict.fromkeys([*extend_path([], __name__), *__path__]))
