"""How the Gaussian part is solved: one file for each solver, all with one protocol.

Nothing here knows what surrounds it: Gaussian rewards, EP's potentials or unknown scales.
"""
