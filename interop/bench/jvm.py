"""Builds the Java peers, and says how to launch them."""

import math
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from processes import BenchError, Command, output_of

PROJECT = Path(__file__).resolve().parent.parent / "jvm"
JAR = PROJECT / "target" / "peers.jar"

THROUGHPUT_OPTIONS = ("-XX:+UseParallelGC", "-Xms2g", "-Xmx2g")
STARTUP_OPTIONS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
# Only results may reach standard output.
QUIET_OPTIONS = ("-Xlog:disable", "-Xlog:all=error:stderr", "-Dslf4j.internal.verbosity=ERROR")


def build() -> None:
    output_of(["mvn", "--batch-mode", "--quiet", "package"], PROJECT)


def broker_version(broker: str) -> str:
    pom = ElementTree.parse(PROJECT / "pom.xml")
    return pom.findtext(f"{{*}}properties/{{*}}{broker}.version", "")


@dataclass(frozen=True, order=True)
class Jdk:
    version: tuple[int, ...]
    name: str
    java: Path

    @staticmethod
    def at(java: Path) -> "Jdk":
        banner = output_of([java, "--version"])
        number = re.search(r"\d+(\.\d+)*", banner)
        if number is None:
            raise BenchError(f"{java} does not print a Java version")
        return Jdk(tuple(map(int, number[0].split("."))), f"JDK {number[0]}", java)

    @staticmethod
    def newest(up_to: float = math.inf) -> "Jdk":
        """The newest of those in JAVA_HOME, on the PATH and in the system's directory of JVMs."""
        candidates = set(Path("/usr/lib/jvm").glob("*/bin/java"))
        if home := os.environ.get("JAVA_HOME"):
            candidates.add(Path(home, "bin", "java"))
        if on_path := shutil.which("java"):
            candidates.add(Path(on_path))
        jdks = []
        for java in {java.resolve() for java in candidates if java.is_file()}:
            try:
                jdks.append(Jdk.at(java))
            except BenchError:
                continue  # Java 8 has no --version, and could not run the brokers.
        jdks = [jdk for jdk in jdks if jdk.version[0] <= up_to]
        if not jdks:
            raise BenchError("found no Java that will do; install JDK 17 or 21")
        return max(jdks)

    @property
    def cache_kind(self) -> str:
        return "AOT" if self.version >= (25,) else "CDS"

    def for_throughput(self, broker: str, workload: Sequence[str]) -> Command:
        return self._command(THROUGHPUT_OPTIONS, broker, *workload)

    def for_writing_cache(self, broker: str, cache: Path) -> Command:
        option = "AOTCacheOutput" if self.cache_kind == "AOT" else "ArchiveClassesAtExit"
        return self._command((*STARTUP_OPTIONS, f"-XX:{option}={cache}"), broker, "startup")

    def for_startup(self, broker: str, cache: Path) -> Command:
        # A cache that cannot be used must stop the JVM, not silently slow it.
        if self.cache_kind == "AOT":
            options = (f"-XX:AOTCache={cache}", "-XX:AOTMode=on")
        else:
            options = (f"-XX:SharedArchiveFile={cache}", "-Xshare:on")
        return self._command((*STARTUP_OPTIONS, *options), broker, "startup")

    def for_stream(self) -> Command:
        """Four of these share a machine, so each has a smaller heap."""
        opened = ("jdk.internal.misc", "java.util.zip", "sun.nio.ch")
        options = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in opened]
        options += ["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-Djava.net.preferIPv4Stack=true"]
        return [*self._java(options), "-cp", JAR, "peers.Stream"]

    def _command(self, options: tuple[str, ...], *arguments: str) -> Command:
        return [*self._java(options), "-jar", JAR, *arguments]

    def _java(self, options: Sequence[str]) -> Command:
        # Netty and the mapped journal are fastest with Unsafe.
        unsafe = ["--sun-misc-unsafe-memory-access=allow"] if self.version >= (23,) else []
        access = [*unsafe, "--enable-native-access=ALL-UNNAMED"]
        return [self.java, *options, *QUIET_OPTIONS, *access]
