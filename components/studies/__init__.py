"""Questions that go beyond one sweep: relations, combinations, calibration, shift and more."""
