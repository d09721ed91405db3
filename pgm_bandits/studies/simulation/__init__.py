"""Playing agents against a known truth, to measure their regret."""
