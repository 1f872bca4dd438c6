"""scikit-learn estimators for tables. Importing this package needs the `sklearn` extra."""

from torchgamp.estimators.linear import GAMPClassifier, GAMPRegressor

__all__ = ["GAMPClassifier", "GAMPRegressor"]
