"""Loading of data sources into storage: in memory, on disk or on a Dask cluster."""
