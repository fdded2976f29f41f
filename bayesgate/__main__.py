"""The `bayesgate` command, which loads each of the others only when it is called."""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

COMMANDS = {
    "list": "Show the networks and programs that ship.",
    "run": "Run a network or sample a program, on the CPU.",
    "inspect": "Show a design's formats, ranges and errors.",
    "sim": "Do the same job as run, in the generated Verilog.",
    "build": "Generate, check and synthesise a design for a board.",
    "weights": "Fit a retrained network to a reloadable core.",
    "emit-c": "Write a program's sampler as integer C.",
    "train": "Train a Bayesian network on your data.",
    "convert": "Import a network trained in another library.",
    "program": "Load a build onto its board.",
    "board-run": "Use a board that holds a build.",
}


def load(name: str) -> Callable[..., Any]:
    """The function that does a command's work."""
    function: Callable[..., Any]
    match name:
        case "list":
            from bayesgate.commands import list_designs as function
        case "run":
            from bayesgate.commands import run as function
        case "inspect":
            from bayesgate.commands import inspect as function
        case "emit-c":
            from bayesgate.commands import emit_c as function
        case "sim":
            from sim.__main__ import simulate as function
        case "build":
            from rtl.build import build as function
        case "weights":
            from rtl.weights import weights as function
        case "train":
            from train.__main__ import train as function
        case "convert":
            from train.convert import convert_command as function
        case "program":
            from boards.program import program as function
        case "board-run":
            from boards.run import run as function
    return function


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name not in COMMANDS:
        _explain(name)
    # Imports make many objects and no garbage, and at the end all memory goes back at once.
    gc.set_threshold(100_000, 2, 2)
    atexit.register(gc.freeze)
    from bayesgate.cli.launch import launch

    launch(load(name), f"bayesgate {name}", rest)


def _explain(word: str) -> NoReturn:
    """Answer anything that is not a command: with help, the version, or an error."""
    if word == "--version":
        from bayesgate.cli.launch import version

        print(version())
        sys.exit(0)
    if word not in ("--help", "-h"):
        print(f"Error: The command is one of {', '.join(COMMANDS)}, not {word!r}", file=sys.stderr)
        sys.exit(2)
    print("Usage: bayesgate COMMAND ...\n\nBayesian networks and probabilistic programs as FPGA cores.\n")
    for name, summary in COMMANDS.items():
        print(f"  {name:<11} {summary}")
    print("\nEach command has its own --help. --version shows the release.")
    sys.exit(0)


if __name__ == "__main__":
    main()
