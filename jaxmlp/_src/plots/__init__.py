"""The functions of `jaxmlp.plot`."""
