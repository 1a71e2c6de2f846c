from . import budgets as budgets
from . import emulator as emulator
from . import jobs as jobs
from . import journal as journal
from . import records as records
