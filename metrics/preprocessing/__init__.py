"""From a scan or photo of one line to a metric's input.

`pipeline` extracts the writing, in grayscale on white. `transforms` and `reference_transforms` then
resize, crop or tile it for each metric.
"""
