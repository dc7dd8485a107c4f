"""Runs passes on a kernel in the IR's text form, and prints the result. docs/testing.md describes that form."""

import argparse
import sys

from tileweave import CompileError, _core


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The passes: {' '.join(_core.pass_names())}")
    parser.add_argument("file", help="or - for standard input")
    parser.add_argument("passes", nargs="*", help="in the order in which they run")
    options = parser.parse_args()
    with sys.stdin if options.file == "-" else open(options.file, encoding="utf-8") as file:
        text = file.read()
    try:
        print(_core.run_passes_on_text(text, options.file, options.passes), end="")
    except CompileError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
