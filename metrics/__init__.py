"""Metrics for styled handwriting generation, as functions of images and feature arrays."""

from pkgutil import extend_path

# This package would otherwise hide a user's `metrics/` directory that has no `__init__.py`.
__path__ = list(dict.fromkeys([*extend_path([], __name__), *__path__]))
