"""CSV and TSV files as a source.

Each file is parsed once, when the source is opened. Its cells go to scratch as text, column by
column, while their spellings are counted. They get their types only as they are read back, because
the last row of the last file, or a model, may still change a column's type.
"""
