"""Corrupt and malicious file contents."""

from pathlib import Path


class MaliciousPickle:
    """Creates the file `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
