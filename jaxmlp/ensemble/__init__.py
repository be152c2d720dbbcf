"""An ensemble, its calibration, and every question asked of it."""
