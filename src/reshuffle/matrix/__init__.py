"""Design matrices, and blocks of rows with their targets."""
