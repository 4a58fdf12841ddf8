"""scikit-learn and river faces of the core."""
