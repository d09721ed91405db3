"""What every layer needs, and nothing about bandits."""
