"""Infrastructure: errors, files, hashing, config overrides, downloads, caching and devices."""
