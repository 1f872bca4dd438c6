"""Options from a function's signature, and checks that commands share."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import ActionYesNo, ArgumentParser


def call(command: Callable[..., None], name: str, argv: list[str], **flags: str) -> None:
    """Parse `argv`, or the YAML file behind --config, into the arguments of `command`.

    `flags` are its boolean arguments, with their help.
    """
    summary = (command.__doc__ or "").partition("\n")[0]
    parser = ArgumentParser(prog=f"torchgamp {name}", description=summary, exit_on_error=False)
    parser.add_argument("--config", action="config", help="a YAML file of these options")
    parameters = inspect.signature(command).parameters.values()
    positional = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
    for each in positional:  # jsonargparse would make an option of one that has a default
        line = re.search(rf"{each.name}: (.*)", command.__doc__ or "")
        count = "?" if each.default is None else None
        parser.add_argument(each.name, nargs=count, help=line and line[1])
    skipped = {*(each.name for each in positional), *flags}
    parser.add_function_arguments(command, as_group=False, skip={*skipped})
    for flag, text in flags.items():
        parser.add_argument(f"--{flag}", action=ActionYesNo, default=False, help=text)
    values: Any = parser.instantiate(parser.parse_args(argv))
    command(**{key: value for key, value in vars(values).items() if key != "config"})


def check_output(
    path: str | None, option: str, suffixes: tuple[str, ...], *inputs: str | None
) -> None:
    """Refuse, before any work, an output of the wrong kind or one that would replace an input."""
    if path is None:
        return
    out = Path(path)
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise ValueError(
            f"{option} must be a file that ends in {' or '.join(suffixes)}, not {path}"
        )
    if any(given and Path(given).resolve() == out.resolve() for given in inputs):
        raise ValueError(
            f"{option} would overwrite {path}, which is also in use; choose another name"
        )
