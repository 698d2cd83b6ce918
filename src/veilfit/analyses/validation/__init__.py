"""How well a score predicts: discrimination, calibration and risk groups. It fits no model."""
