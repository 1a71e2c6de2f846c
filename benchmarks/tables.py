"""The table of docs/tables.md: both estimators with their defaults, beside a linear model, in five folds.

python benchmarks/tables.py
"""

from accuracy import header, row
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qcnn_photonic import QCNNEstimator, QCNNRegressor

CLASSES, VALUES = (QCNNEstimator, LogisticRegression, StratifiedKFold), (QCNNRegressor, Ridge, KFold)
TABLES = {
    "Iris": (datasets.load_iris(return_X_y=True), CLASSES),
    "Wine": (datasets.load_wine(return_X_y=True), CLASSES),
    "Breast Cancer": (datasets.load_breast_cancer(return_X_y=True), CLASSES),
    "Diabetes, R²": (datasets.load_diabetes(return_X_y=True, scaled=False), VALUES),
    "`make_friedman1(3000, noise=1)`, R²": (datasets.make_friedman1(3000, noise=1, random_state=0), VALUES),
}

if __name__ == "__main__":
    header("Table", "Linear", "Raw", "Standardised", "Virtual Ascella")
    for name, ((x, y), (ours, linear, folds)) in TABLES.items():
        models = (
            make_pipeline(StandardScaler(), linear()),
            ours(random_state=0),
            make_pipeline(StandardScaler(), ours(random_state=0)),
            ours(hardware="ascella", random_state=0),
        )
        scores = (cross_val_score(model, x, y, cv=folds(5, shuffle=True, random_state=0)).mean() for model in models)
        row(name, *(f"{score:.3f}" for score in scores))
