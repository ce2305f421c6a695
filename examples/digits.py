"""Classify scikit-learn's digits with the defaults: python examples/digits.py"""

from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.neural_network import MLPClassifier

import boltzkit as bk

X, y = load_digits(return_X_y=True)
folds = StratifiedKFold(5, shuffle=True, random_state=0)
for model in bk.DBNClassifier(random_state=0), MLPClassifier((500, 500), random_state=0):
    found = cross_validate(model, X, y, cv=folds)
    print(f"{model}: {found['test_score'].mean():.2%}, {found['fit_time'].mean():.0f} s a fit")
