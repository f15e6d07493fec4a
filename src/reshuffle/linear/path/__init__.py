"""Solve a regularisation path in batches of penalties that share passes and a Hessian."""
