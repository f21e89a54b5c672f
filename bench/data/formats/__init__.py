"""One reader per format of an image set. `dispatch` selects the reader for a path."""
