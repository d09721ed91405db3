"""Evidence: the one stored truth about the rewards seen, from which every engine is fitted.

It holds sufficient statistics where they exist, and the rows where they do not. It knows nothing
of the prior or of the noise scale, so it outlives both.
"""
