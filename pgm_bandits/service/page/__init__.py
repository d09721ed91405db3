"""The one page that shows how a model is doing."""
