"""Delta Lake and Iceberg tables. Their logs say which rows count, and `parquet/` reads them."""
