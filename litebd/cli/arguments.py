"""Argument types and options that several commands share."""

import argparse
from pathlib import Path

type Commands = "argparse._SubParsersAction[argparse.ArgumentParser]"


def size(text: str) -> tuple[int, int]:
    height, _, width = text.lower().replace("×", "x").partition("x")
    return int(height), int(width or height)


def numbers(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in text.strip("[]() ").split(","))


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    return key.strip(), value


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--trust-model-code", action="store_true", help="allow a model that is a program to run")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace files even where something would be lost")


def add_archive(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", type=Path, metavar="ARCHIVE", help="a .mar that `litebd archive` built")


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds NAME/{train,test}/CLASS/* (default: download)")
