"""The loop that all optimisers share, and the scheduler that feeds it."""
