"""Matrix factorisation of implicit feedback: clicks, purchases or plays."""
