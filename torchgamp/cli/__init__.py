"""The command line. Each command loads only what it needs."""

import argparse
import importlib
import io
import re
import sys
import warnings
from collections.abc import Sequence

_COMMANDS = {
    "demo": "solve the paper's problem with and without weights",
    "solve": "recover x from a matrix and its measurements",
    "inpaint": "fill in the missing pixels of an image",
    "train": "train an unrolled network from a config",
    "phase-transition": "sweep the sizes m/n and k/m, and draw the paper's Figure 1",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected on Windows, it has no Greek letters
            stream.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="torchgamp",
        description="Sparse recovery by message passing.",
        epilog="\n".join(f"  {name:18}{summary}" for name, summary in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of those below")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see torchgamp COMMAND --help")
    chosen = parser.parse_args(argv)
    try:
        command = importlib.import_module(f"torchgamp.cli.{chosen.command.replace('-', '_')}")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _report("warning", message)
            command.main(chosen.options)
    except KeyboardInterrupt:
        print("torchgamp: interrupted", file=sys.stderr)
        return 130
    except Exception as error:  # torch and Lightning have their own kinds for a user's mistakes
        _report("error", error)
        return 1
    return 0


def _report(level: str, message: object) -> None:
    # For an optional class, jsonargparse buries the cause in a list of the types that it tried.
    text = re.sub(
        r"(?s)Does not validate against.*?- (.*?)- Expected a <class 'None.*", r"\1", str(message)
    )
    text = re.sub(
        r'(?s)Parser key "(.*?)":\s*Expected a dot import path string: (\S+).*',
        r"--\1 cannot be \2; --help lists the classes that it takes",
        text,
    )
    print(f"torchgamp: {level}:", *text.split(), file=sys.stderr)
