"""Measured comparisons of orders, and the plots and HTML pages that show them."""
