"""Time zones, by the names that `Column.zone` holds."""

# The times have no zone. A later one that has is read by its clock, with a warning.
NO_ZONE = ""
# The column is tied to no zone: each time is read by its own clock, whether or not it has a zone.
OWN_CLOCK = "own clock"
