"""Builds the Maven modules beside this file, each of which has ./pom.xml as its parent."""

import functools
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = HERE / "target"
# These programs are short-lived, so starting quickly matters more than running quickly.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


@functools.cache
def build(module: str) -> str:
    """Compiles the module in this folder into target/, and gives its class path."""
    libraries = TARGET / module / "libraries"
    command = ["mvn", "--batch-mode", "--quiet", "compile", "dependency:build-classpath"]
    done = subprocess.run(
        [*command, f"-Dmdep.outputFile={libraries}"],
        cwd=HERE / module,
        env={"MAVEN_OPTS": " ".join(QUICK_START), **os.environ},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{module} does not build:\n{done.stdout}{done.stderr}")
    return os.pathsep.join([str(TARGET / module / "classes"), libraries.read_text().strip()])
