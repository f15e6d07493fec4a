"""Hessians, their approximations and preconditioners, and the cost model that selects them."""
