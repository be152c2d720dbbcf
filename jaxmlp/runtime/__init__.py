"""What runs the core's loop on every core, device and host, with progress and checkpoints."""
