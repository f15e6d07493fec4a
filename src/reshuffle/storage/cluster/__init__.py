"""Fits on Dask. Importing this package needs the `dask` extra."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        "Fitting on a cluster needs the extra: pip install 'reshuffle[dask]'"
    ) from error
