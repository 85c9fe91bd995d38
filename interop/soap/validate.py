"""Validates recorded envelopes with xmllint: validate.py FOLDER.

SOAP's schemas pass over whatever they have no declaration for. So this also fails if an element of
a known namespace is not declared, if a kind has no envelope, or if a broken copy of one passes.
"""

import os
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.dom import minidom
from xml.etree import ElementTree

import schemas
from schemas import split
from support import official_schemas

OASIS = "http://docs.oasis-open.org/"
STANDARD = tuple(OASIS + name for name in ("wsn/b", "wsrf/r"))
# How each kind's namespaces begin.
KINDS = {
    "1.3": STANDARD,
    "draft": (f"{OASIS}wsn/2004/", f"{OASIS}wsrf/2004/"),
    "PFJM": ("urn:jms-api:pfjm-ws:1",),
    "/jms link": ("urn:jms-api:link:1",),
    "WS-RM": (f"{OASIS}ws-rx/wsrm/200702",),
    "WS-Reliability": (f"{OASIS}wsrm/2004/06/",),
}
DETAIL = "fault detail"
CHECKED = (OASIS + "wsn/", OASIS + "wsrf/", OASIS + "ws-rx/", OASIS + "wsrm/", "urn:jms-api:")
BATCH = 2000


class Envelope:
    def __init__(self, path: Path) -> None:
        root = ElementTree.parse(path).getroot()

        def tags(pattern: str) -> list[str]:
            return [element.tag for element in root.iterfind(pattern)]

        self.path, self.tags = path, set(tags(".//*"))
        self.body = tags("{*}Body/*")
        self.details = tags("*/{*}Fault/detail/*") + tags("*/{*}Fault/{*}Detail/*")
        # Where the schemas have lax wildcards.
        self.parts = tags("{*}Header/*") + self.body + self.details
        self.payloads = tags(".//{*}NotificationMessage/{*}Message/*")

    def kinds(self) -> Iterator[tuple[str, str]]:
        """The kind of each part that has one, and its tag."""
        for tag in self.parts:
            for kind, beginnings in KINDS.items():
                if split(tag)[0].startswith(beginnings):
                    yield DETAIL if tag in self.details else kind, tag

    def is_described_by_our_wsdl(self) -> bool:
        """It holds for what the server writes in 1.3, and not for all that it reads."""
        written = [tag for tag in self.body if tag.endswith(("Response", "}Notify"))]
        return any(split(tag)[0].startswith(STANDARD) for tag in written + self.details)

    def broken(self, tag: str, copy: Path) -> Path:
        """Gives the element a child that no schema has."""
        document, (namespace, local) = minidom.parse(str(self.path)), split(tag)
        element = document.getElementsByTagNameNS(namespace, local)[0]
        stray = document.createElement("Broken")
        stray.setAttribute("xmlns", namespace)
        element.appendChild(stray)
        copy.write_text(document.toxml())
        return copy


def invalid(schema: Path, files: Sequence[Path]) -> dict[Path, str]:
    """Each file that fails, and why."""
    catalog, failures = (official_schemas() / "catalog.xml").as_uri(), {}
    for start in range(0, len(files), BATCH):
        batch = files[start : start + BATCH]
        done = subprocess.run(
            ["xmllint", "--nonet", "--noout", "--huge", "--schema", schema, *batch],
            env={**os.environ, "XML_CATALOG_FILES": catalog},
            capture_output=True,
            text=True,
            errors="replace",
        )
        # 3 is for an invalid document. With any other, a broken copy would fail for no merit.
        if done.returncode not in (0, 3):
            sys.exit(f"xmllint failed:\n{done.stderr}")
        lines = done.stderr.splitlines()
        verdicts = set(lines)
        for file in batch:
            if f"{file} validates" not in verdicts:
                failures[file] = "\n".join(line for line in lines if line.startswith(f"{file}:"))
    return failures


def problems(envelopes: list[Envelope], official: Path, scratch: Path) -> Iterator[str]:
    served, draft = schemas.served(), schemas.draft(official)
    ours = {name: text for name, text in served.items() if name.startswith("urn:jms-api:")}
    payloads = schemas.payloads({tag for one in envelopes for tag in one.tags})
    by_standards = schemas.combine(
        scratch / "standards.xsd",
        {"urn:example:wsn:all": (official / "local/all.xsd").as_uri()},
        draft | ours | payloads,
    )
    by_wsdl = schemas.combine(
        scratch / "served.xsd", {name: name for name in schemas.ENVELOPES}, served
    )
    yield from invalid(by_standards, [one.path for one in envelopes]).values()
    described = [one for one in envelopes if one.is_described_by_our_wsdl()]
    for reason in invalid(by_wsdl, [one.path for one in described]).values():
        yield f"by our own WSDL, {reason}"

    files = [file.read_bytes() for file in official.rglob("*.xsd")]
    known = schemas.declared([*files, *draft.values(), *ours.values()])
    in_wsdl = schemas.declared(served.values())
    for one in envelopes:
        for tag in set(one.parts + one.payloads) - known:
            if split(tag)[0].startswith(CHECKED):
                yield f"{one.path}: no schema declares {tag}"
    for one in described:
        for tag in set(one.details or one.body) - in_wsdl:
            yield f"{one.path}: our WSDL does not declare {tag}"

    for kind in [*KINDS, DETAIL]:
        holders = [(tag, one) for one in envelopes for own, tag in one.kinds() if own == kind]
        copies = {
            one.broken(tag, scratch / f"broken-{index}.xml"): tag
            for index, (tag, one) in enumerate(dict(holders).items())
        }
        refused = invalid(by_standards, list(copies))
        count = len({one.path for _, one in holders})
        print(f"{kind}: {count} envelopes; {len(refused)} of {len(copies)} broken copies fail")
        if not holders:
            yield f"no envelope is of the kind {kind}"
        yield from (f"a broken {tag} passes" for copy, tag in copies.items() if copy not in refused)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: validate.py FOLDER")
    try:
        official = official_schemas()
    except unittest.SkipTest as reason:
        print(f"skipped: {reason}")
        return
    envelopes = []
    for path in sorted(Path(sys.argv[1]).resolve().glob("*.xml")):
        try:
            envelopes.append(Envelope(path))
        except ElementTree.ParseError as error:
            sys.exit(f"{path}: {error}")
    with tempfile.TemporaryDirectory() as scratch:
        found = list(problems(envelopes, official, Path(scratch)))
    if found:
        sys.exit("\n".join([*found, f"{len(found)} problems"]))
    print(f"all {len(envelopes)} envelopes are valid")


if __name__ == "__main__":
    main()
