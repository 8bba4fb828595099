"""The quantizer: fixed recipes, calibration, the search for a size, and evaluation. Only its commands are public."""
