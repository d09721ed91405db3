"""Tables as people save them: text, JSON, Parquet and workbooks, and the catalogues in them."""
