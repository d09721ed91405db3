"""Step 2: trace the model, check what every engine relies on, and find the reward's predictor."""
