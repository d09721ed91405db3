"""Measuring agents: in simulation, on another policy's log, and by the paper's bound."""
