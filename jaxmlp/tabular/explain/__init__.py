"""Questions asked of a fitted model: effects, importance and comparisons."""
