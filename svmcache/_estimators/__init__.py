"""scikit-learn's interface: validation, parameters, and estimators that hold a fitted model."""
