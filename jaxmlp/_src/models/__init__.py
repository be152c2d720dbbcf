"""Models other than `Network`: the user's own, and the member of the default ensemble."""
