"""Read and write the tables of the command line: delimited text, Excel and Parquet."""
