"""Where rows come from: Parquet files, Arrow streams and matrices, as Arrow batches."""
