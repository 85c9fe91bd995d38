"""Compiles a check against stubs that were generated a moment ago, and are never committed."""

import os
import shutil
from pathlib import Path

from maven import QUICK_START, TARGET
from support import run

JAVA = ["java", *QUICK_START]
JAVAC = ["javac", *(f"-J{flag}" for flag in QUICK_START), "-proc:none", "-encoding", "UTF-8"]


def empty_folder(name: str) -> Path:
    folder = TARGET / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def compile_stubs(generated: Path, libraries: str) -> str:
    """Gives the class path with the stubs."""
    run(*JAVAC, "-nowarn", "-cp", libraries, "-d", generated, *generated.rglob("*.java"))
    return os.pathsep.join([str(generated), libraries])


def compile_check(sources: Path, generated: Path, libraries: str) -> str:
    """Gives the class path with the stubs and the check."""
    path = compile_stubs(generated, libraries)
    # `path` is about the libraries' manifests, and not about our code.
    lints = ["-Xlint:all,-path", "-Werror"]
    run(*JAVAC, *lints, "-cp", path, "-d", generated, *sources.rglob("*.java"))
    return path
