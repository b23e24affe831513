"""The places where batches can run, one in each module."""
