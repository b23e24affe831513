"""Computing rows: seeds, batches, and the back ends that run them."""
