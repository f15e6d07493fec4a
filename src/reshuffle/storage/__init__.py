"""Block storage: in memory, on disk or on a Dask cluster."""
