"""Update rules: state in, state out."""
