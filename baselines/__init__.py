"""The methods that DiffBrush is compared with, and the controls that calibrate the scores."""

from pkgutil import extend_path

# This package would otherwise hide a user's `baselines/` directory that has no `__init__.py`.
__path__ = list(dict.fromkeys([*extend_path([], __name__), *__path__]))
