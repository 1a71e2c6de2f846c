"""Requests to the cloud, through Perceval's handler. Each failure becomes a clear error without the token."""

import ipaddress
import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote_plus, urlsplit

import requests
from perceval.providers.quandela.remote_config import RemoteConfig
from perceval.providers.quandela.rpc_handler import RPCHandler
from pydantic import BaseModel, ValidationError

from ..errors import InputError, argument
from .errors import AccessError, CloudError, CreditError, MaintenanceError, TokenError, UncertainSubmission
from .keys import server_name
from .records import Job, Usage
from .replies import Details, Envelope, Queue, Status, UsageReport, fault_in

RETRY_DELAYS: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 15, 30)
"""The seconds between the tries of a request that only reads."""

_URL = re.compile(r"(https?://(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?)((?:/[\w.~/-]*)?)", re.I | re.A)
_FULL = "Other jobs have filled the account's queue."
_REPLY_SECONDS = 90
"""Replies have taken longer than Perceval's own limit of 10 s, though not 60 s."""

Shape = TypeVar("Shape", bound=BaseModel)


class Busy(CloudError):
    """The account has no room or no free credit for a job until one of its others ends."""


class NotFound(CloudError):
    """The server has no such platform or job."""


def is_job_id(text: object) -> bool:
    """Whether `text` can be a job's id. An id goes into a request's path, so it may hold no slash or query."""
    return isinstance(text, str) and re.fullmatch(r"\w[\w.:-]{0,127}", text, re.ASCII) is not None


def _checked_url(url: str) -> tuple[str, bool]:
    """Return the normalized URL, and whether it points to this machine."""
    expected = f"{argument('url')} must look like https://host or http://127.0.0.1:8765"
    if (parts := _URL.fullmatch(url.strip())) is None:
        raise InputError(f"{expected}, with no password or query.")
    url = parts[1].lower() + parts[2].rstrip("/")
    try:
        host, _ = urlsplit(url).hostname or "", urlsplit(url).port
    except ValueError as error:
        raise InputError(f"{expected}: {error}.") from None
    try:
        local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    if url.startswith("http:") and not local:
        raise TokenError(f"The token is not sent to {url}, since plain HTTP would expose it. Use https.")
    return url, local


class Connection:
    """The requests to one platform, with one token."""

    def __init__(self, platform: str, token: str | None, url: str | None) -> None:
        self.platform = platform.strip().lower()
        self.url, self._local = _checked_url(RemoteConfig().get_url() if url is None else url)
        self._reached = False
        self._rpc = self._handler(token)

    @cached_property
    def _rpc(self) -> RPCHandler:
        return self._handler(None)

    def _handler(self, token: str | None) -> RPCHandler:
        token = (token or RemoteConfig().get_token() or ("no-token-needed" if self._local else "")).strip()
        if not re.fullmatch(r"[!-~]+", token):
            found = "It holds a space or a special character" if token else "None was found"
            raise TokenError(f"Expected a Quandela Cloud token. {found}. Set PCVL_CLOUD_TOKEN.")
        # A proxy would carry a loopback request, and its token, off this machine.
        proxies = {"http": None, "https": None, "all": None} if self._local else None
        handler = RPCHandler(self.platform, self.url, token, proxies)
        handler.request_timeout = _REPLY_SECONDS
        return handler

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves the token out. The copy looks it up again when it is first used."""
        return {name: value for name, value in vars(self).items() if name != "_rpc"}

    def quote(self, message: object) -> str:
        """The server's words, shortened, on one line, and without the token."""
        text = str(message).replace(self._rpc.token, "<token>")
        return "".join(c if c.isprintable() else " " for c in text[:400])

    def serves(self, job: Job) -> bool:
        """Whether `job` was sent to this platform."""
        return (server_name(job.url), job.platform.lower()) == (server_name(self.url), self.platform)

    def details(self) -> Details:
        """Read the platform's record. Perceval's own reader fails on a record with no architecture."""
        url = f"{self.url}/api/platforms/{quote_plus(self.platform)}/processor"
        return self._read(Details, "the platform's details", lambda: self._rpc.get_request(url))

    def usage(self) -> Usage | None:
        """What the account has been charged on this platform so far. None if the report is missing or unreadable."""
        url = f"{self.url}/api/tokens/usage/report"
        try:
            report = self._read(UsageReport, "the usage report", lambda: self._rpc.get_request(url), patient=False)
        except CloudError:
            return None
        return report.on(self.platform)

    def require_room(self, queued: int) -> None:
        """Raise `Busy` unless the account's queue takes another job. We know of `queued` jobs there ourselves."""
        queue = self._read(Queue, "the state of the queue", self._rpc.get_job_availability)
        if queue.max_jobs_in_queue == 0:
            raise AccessError("This account may not queue any job. Check its plan on Quandela Cloud.")
        # In doubt, the queue holds one job, as the free plan's does.
        if (queue.num_jobs_in_queue or queued) >= (queue.max_jobs_in_queue or 1):
            raise Busy(_FULL)

    def status(self, job_id: str) -> Status:
        return self._read(Status, f"the status of job {job_id}", lambda: self._rpc.get_job_status(job_id))

    def results(self, job_id: str, expected: bool) -> str | None:
        """Fetch the results of a job that has ended.

        Results can lag behind the status, so null is retried: for a minute if they are `expected`, else for seconds.
        """
        what, request = f"the results of job {job_id}", lambda: self._rpc.get_job_results(job_id)
        for delay in (*(RETRY_DELAYS if expected else RETRY_DELAYS[:3]), 0):
            if (results := self._read(Envelope, what, request).results) is not None:
                break
            time.sleep(delay)
        return results

    def _read(self, shape: type[Shape], what: str, request: Callable[[], Any], patient: bool = True) -> Shape:
        for tries, delay in enumerate((*RETRY_DELAYS, None)):
            try:
                reply = shape.model_validate(request())
                self._reached = True
                return reply
            except ValidationError as error:
                problem, code, body = fault_in(error), 0, ""
            except requests.RequestException as error:
                code, body = getattr(error.response, "status_code", 0), getattr(error.response, "text", "")
                problem = self.quote(f"{error} {body}".strip())
            if code in (401, 402, 403):
                raise self._denied(code, body, problem, token_worked=False)
            # A wrong URL or name is more likely than a passing fault here, so it is reported sooner.
            if delay is None or (tries == 2 and (code in (400, 404) or not (self._reached and patient))):
                break
            time.sleep(delay)
        message = f"Could not read {what} from {self.platform} at {self.url}: {problem}."
        if code == 503:
            raise MaintenanceError(f"{message} The service seems to be in maintenance. Run again later.")
        kind = NotFound if code in (400, 404) else CloudError  # An unknown job id gives either.
        raise kind(f"{message} Check the name and the URL, and run again: nothing is lost.")

    def _denied(self, code: int, words: str, problem: str, token_worked: bool) -> CloudError:
        if re.search(r"\breserved\b", words, re.I):
            return Busy(f"The account's credit is reserved by its other jobs: {problem}. Run again when they end.")
        if re.search(r"\b(no permission|is locked)\b", words, re.I):
            return AccessError(
                f"The token is valid, but may not use {self.platform}: {problem}. On Quandela Cloud, allow it that "
                "platform, and check that the account's plan includes it."
            )
        # Spent credit and a bad token both answer 401. If the words do not tell, a token that just worked does.
        silent = code == 401 and token_worked and not re.search(r"\btoken", words, re.I)
        if code == 402 or silent or re.search(r"credit|quota|balance", words, re.I):
            return CreditError(f"The account seems to have no credit left: {problem}. Add credit, and run again.")
        return TokenError(f"{self.url} refused the token: {problem}. Make a new one, and set PCVL_CLOUD_TOKEN.")

    def create(self, body: dict[str, Any]) -> str:
        """Send a job once, and return its id. Every error but `UncertainSubmission` means that no job was created."""
        problem, code, words, unsent = "the reply held no usable 'job_id'", 0, "", False
        try:
            job_id = self._rpc.create_job(body)
            if is_job_id(job_id):
                return job_id
        except (AssertionError, TypeError, KeyError):  # As Perceval reads a reply that has no id.
            pass
        except requests.RequestException as error:
            problem = self.quote(error)
            # Perceval keeps a refusal's code only in its message.
            found = re.search(r"answered with status code (\d+)(.*)", str(error), re.S)
            code, words = (int(found[1]), found[2]) if found else (0, "")
            unsent = isinstance(error, requests.ConnectTimeout)
        if code in (401, 402, 403):
            raise self._denied(code, words.replace(self._rpc.token, ""), problem, token_worked=True)
        if code == 400 and re.search(r"cannot create more than \d+ jobs?", words, re.I):
            raise Busy(_FULL)
        # The service also answers 400 when it has lowered the shots to what the credit covers, and created the job.
        if unsent or (400 < code < 500 and code != 408):
            raise CloudError(f"{self.platform} did not take the job: {problem}. Nothing was charged for it.")
        raise UncertainSubmission(problem)

    def cancel(self, job_id: str) -> None:
        try:
            self._rpc.cancel_job(job_id)
            return
        except requests.RequestException as error:
            problem = self.quote(error)
        raise CloudError(f"Could not cancel job {job_id}: {problem}. It may have ended; if not, try again.")
