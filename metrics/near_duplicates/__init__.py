"""Two detectors of images that repeat others after resizing, padding or JPEG compression.

`thumbnails` correlates 512-byte thumbnails, to compare the sets that are being scored.
`perceptual_hash` searches 34-byte hashes, which are small enough to store for a training set.
"""
