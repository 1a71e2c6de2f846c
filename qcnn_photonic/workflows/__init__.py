"""What the commands do, for Python users too: split and train, score, quote a whole run, and compare a chip."""

from ..backends.requests import running_on
from ..chip.cost import Budget
from ..model.estimate import estimate
from .chips import chip_backend, choose_chip, misfit, score_for_chip, training_backend
from .comparison import Comparison, compare
from .fine_tuning import FineTuning, fine_tune, rehearse
from .forecast import Outlook, foresee
from .images import Selection, Split, select, split
from .quotes import Quote, quote, training_cost
from .scoring import Score, score
from .training import new_model, train

__all__ = [
    "Budget",
    "Comparison",
    "FineTuning",
    "Outlook",
    "Quote",
    "Score",
    "Selection",
    "Split",
    "chip_backend",
    "choose_chip",
    "compare",
    "estimate",
    "fine_tune",
    "foresee",
    "misfit",
    "new_model",
    "quote",
    "rehearse",
    "running_on",
    "score",
    "score_for_chip",
    "select",
    "split",
    "train",
    "training_backend",
    "training_cost",
]
