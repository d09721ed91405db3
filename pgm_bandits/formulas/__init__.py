"""Models from lme4's formulas: text -> terms -> columns -> effects -> an ordinary NumPyro model."""
