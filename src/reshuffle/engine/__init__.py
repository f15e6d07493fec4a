"""The epoch loop, its result, its checkpoints and the archive format."""
