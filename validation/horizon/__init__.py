"""What a horizon earns, and whether logged chances are true."""
