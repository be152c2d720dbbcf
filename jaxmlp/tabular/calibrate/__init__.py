"""The calibration steps that `fit` adds: learned noise, bounds, trends and leverage."""
