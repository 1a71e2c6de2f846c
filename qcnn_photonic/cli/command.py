"""What every command shares: groups of options, --json, and errors without a traceback."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..cloud.errors import StillRunning
from ..errors import QCNNError
from .output import Report, say

_JSON = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]


def command(function: Callable[..., Report]) -> Callable[..., None]:
    """Prepare a function for typer. A parameter whose type is a dataclass becomes one option for each field."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p for name, p in own.items() if name not in groups] + [p for m in members.values() for p in m.values()]
    flat.append(inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON))

    @functools.wraps(function)
    def run(as_json: bool, **options: Any) -> None:
        try:
            grouped = {
                name: group(**{key: options.pop(key) for key in members[name]}) for name, group in groups.items()
            }
            function(**options, **grouped).show(as_json)
        except StillRunning as waiting:
            Report({"status": "pending", "message": str(waiting)}, [str(waiting)]).show(as_json)
        except BrokenPipeError:
            raise
        except (QCNNError, OSError, MemoryError, KeyboardInterrupt) as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            message = str(error) or ("Interrupted." if interrupted else "Out of memory. Use fewer or smaller images.")
            say(message if interrupted else f"Error: {message}")
            if as_json:
                print(json.dumps({"error": message, "type": type(error).__name__}))
            raise typer.Exit(130 if interrupted else 1) from None

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
