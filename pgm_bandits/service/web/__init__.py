"""A replica behind HTTP."""
