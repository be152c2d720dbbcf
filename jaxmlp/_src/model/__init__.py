"""The mathematics of one network. Everything here is pure."""
