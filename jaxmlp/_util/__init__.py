"""What any layer may need: argument checks, keys, pytree helpers, bookkeeping and the archive."""
