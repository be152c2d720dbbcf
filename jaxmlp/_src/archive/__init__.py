"""Arrays and JSON to one file and back. Knows no type of the layers above."""
