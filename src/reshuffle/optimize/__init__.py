"""The one route from a problem and its options to a result."""
