"""Private code. The public names are those that `jaxmlp` exports."""
