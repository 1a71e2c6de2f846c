"""The ways in which a cloud run can stop. None of them loses anything: the journal has what was bought."""

from ..errors import QCNNError


class CloudError(QCNNError, RuntimeError):
    """The platform could not be reached, refused a job, or gave a reply that makes no sense."""


class BudgetError(CloudError):
    """The work would pass the credit budget, the job budget or the shot budget."""


class TokenError(CloudError):
    """There is no token, it was refused, or it would have been sent unprotected."""


class AccessError(CloudError):
    """The token is good, but it or the account's plan may not use this platform."""


class CreditError(CloudError):
    """The account has no credit left."""


class MaintenanceError(CloudError):
    """The platform is not running jobs: it is down, or is calibrating."""


class JobError(CloudError):
    """A job failed, was canceled, or returned something other than what was asked."""


class BrokenChipError(JobError):
    """A job's counts are close to noise, or show a collapsed source, so nothing more was bought."""


class UncertainSubmission(CloudError):
    """A job was sent, and the reply was lost or proved nothing, so it may or may not exist."""


class JournalError(CloudError):
    """The journal is in use, damaged, or from a newer release."""


class StillRunning(CloudError):
    """Jobs are queued or running, and the caller chose not to wait."""
