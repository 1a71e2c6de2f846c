"""What every command shares: groups of options, --json, and errors that name flags and have no traceback."""

import dataclasses
import functools
import inspect
import json
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, NoReturn, get_args

import typer
from typer.core import TyperCommand
from typer.models import ArgumentInfo

from .._support.display import in_command
from ..cloud.errors import StillRunning
from ..errors import QCNNError, argument, as_flag
from .messages import Report, say

_JSON = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]
# On a CPU, torch has no class of its own for this.
_TORCH_OUT_OF_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory|bad_alloc")
# Advice to build another model holds for every command, though only `train` can follow it.
_MODEL_OPTIONS = ("preset", "stages", "size")
_HEADINGS = {
    "Reading the data": "shape label classes colour",
    "Training": "init batch restarts validation class_weight freeze common_light",
    "On a chip": "lowering samples gradient",
    "On Quandela Cloud": "platform url credit_budget shot_budget job_budget job_seconds journal yes wait accept_broken",
}


class GroupedHelp(TyperCommand):
    """Lists the options that a beginner needs first, and the others under their `_HEADINGS`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {option.name: option.get_help_record(ctx) for option in self.get_params(ctx)}
        groups = {title: [records.pop(n) for n in names.split() if n in records] for title, names in _HEADINGS.items()}
        for title, group in ({"Main arguments": list(records.values())} | groups).items():
            if group:
                with formatter.section(title):
                    formatter.write_dl(group)


def _spell(options: set[str], name: str, value: object) -> str | None:
    """Spell an argument as it is typed in a shell, with a tuple of sides as 8x8. None if it is not one of `options`."""
    if name not in options:
        return f"train {_spell({name}, name, value)}" if name in _MODEL_OPTIONS else None
    flag = name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    return f"--{flag} " + shlex.quote("x".join(map(str, value)) if isinstance(value, tuple) else str(value))


def _fail(message: str, kind: str, as_json: bool) -> NoReturn:
    interrupted = kind == "KeyboardInterrupt"
    say(message if interrupted else f"Error: {message}")
    if as_json:
        print(json.dumps({"error": message, "type": kind}))
    raise typer.Exit(130 if interrupted else 1) from None


def command(function: Callable[..., Report]) -> Callable[..., None]:
    """Prepare a function for typer. A parameter whose type is a dataclass becomes one option for each field."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p for name, p in own.items() if name not in groups] + [p for m in members.values() for p in m.values()]
    flat.append(inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON))
    flags = {p.name for p in flat if not any(isinstance(part, ArgumentInfo) for part in get_args(p.annotation))}

    @functools.wraps(function)
    def run(as_json: bool, **options: Any) -> None:
        spelling, showing = as_flag.set(functools.partial(_spell, flags)), in_command.set(True)
        try:
            for name, group in groups.items():
                options[name] = group(**{key: options.pop(key) for key in members[name]})
            function(**options).show(as_json)
        except StillRunning as waiting:
            Report({"status": "pending", "message": str(waiting)}, [str(waiting)]).show(as_json)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt as error:
            _fail(str(error) or "Interrupted.", "KeyboardInterrupt", as_json)
        except (QCNNError, OSError) as error:
            _fail(str(error), type(error).__name__, as_json)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError) and not _TORCH_OUT_OF_MEMORY.search(str(error)):
                raise
            _fail(f"Out of memory. Use fewer images, or shrink them with {argument('size')}.", "MemoryError", as_json)
        finally:
            as_flag.reset(spelling)
            in_command.reset(showing)

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
