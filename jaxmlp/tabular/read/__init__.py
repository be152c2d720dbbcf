"""From a dataframe to a schema and arrays.

In reading order: `table` finds the columns, `values` reads one, `describe` decides what it is,
`columns` turns it into numbers, and `encoding` turns those into a network's inputs. `target` does
the same for y. `data.prepare` runs these steps for `fit`.
"""
