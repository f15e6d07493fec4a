"""General finite sums, with SGD and L-BFGS."""
