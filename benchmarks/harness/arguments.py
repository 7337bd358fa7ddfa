"""The arguments that most tables take."""

import argparse
from pathlib import Path


def parser_for(description):
    """Flags are never abbreviated, so that those meant for `segue train` can pass through."""
    return argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def bundle_parser(description):
    parser = parser_for(description)
    parser.add_argument("bundle", type=Path, help="the bundle's folder, which is left unchanged")
    parser.add_argument("log", help="the event log that it was trained on")
    return parser


def add_other_release(parser):
    parser.add_argument(
        "--against",
        nargs=2,
        type=Path,
        metavar=("CHECKOUT", "ITS_BUNDLE"),
        help="another release's source, and a bundle that it trained on the same log",
    )
