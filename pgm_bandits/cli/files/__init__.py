"""Tables in and tables out: catalogues, logs and results."""
