"""Gathers schemas, some from inside WSDLs, into the single files that xmllint takes."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.dom import minidom
from xml.etree import ElementTree

from support import Server, get

XS = "http://www.w3.org/2001/XMLSchema"
ENVELOPES = ["http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"]
# Each after those that it imports, as xmllint keeps the first schema of a namespace.
DRAFT_WSDLS = [
    "properties/WS-ResourceProperties.wsdl",
    "lifetime/WS-ResourceLifetime.wsdl",
    "notification/WS-BaseN.wsdl",
]

# The text of each namespace's schema.
Schemas = dict[str, str]


def split(tag: str) -> tuple[str, str]:
    namespace, _, local = tag.rpartition("}")
    return namespace[1:], local


def inside(wsdl: bytes, folder: Path | None = None) -> Schemas:
    document, found = minidom.parseString(wsdl), {}
    assert document.documentElement
    for schema in document.getElementsByTagNameNS(XS, "schema"):
        for name, value in document.documentElement.attributes.items():
            if name.startswith("xmlns:") and not schema.hasAttribute(name):
                schema.setAttribute(name, value)
        for element in schema.getElementsByTagNameNS(XS, "*"):
            if folder and (location := element.getAttribute("schemaLocation")):
                element.setAttribute("schemaLocation", (folder / location).resolve().as_uri())
        found[schema.getAttribute("targetNamespace")] = schema.toxml()
    return found


def draft(official: Path) -> Schemas:
    wsdls = [official / "gt4/wsrf" / name for name in DRAFT_WSDLS]
    return {k: v for wsdl in wsdls for k, v in inside(wsdl.read_bytes(), wsdl.parent).items()}


def served() -> Schemas:
    with Server() as server:
        wsdls = [get(f"{server.url}/{name}?wsdl") for name in ("broker", "factory", "jms")]
    return {k: v for wsdl in wsdls for k, v in inside(wsdl).items()}


def payloads(tags: Iterable[str]) -> Schemas:
    """A strict wildcard wants a declaration. These take any content, in urn:example:* alone."""
    elements: defaultdict[str, str] = defaultdict(str)
    for namespace, local in map(split, sorted(tags)):
        if namespace.startswith("urn:example:"):
            elements[namespace] += f'<element name="{local}" nillable="true"/>'
    return {
        namespace: f'<schema xmlns="{XS}" targetNamespace="{namespace}">{content}</schema>'
        for namespace, content in elements.items()
    }


def combine(file: Path, locations: dict[str, str], schemas: Schemas) -> Path:
    locations = dict(locations)
    for index, (namespace, text) in enumerate(schemas.items()):
        part = file.with_stem(f"{file.stem}-{index}")
        part.write_text(text)
        locations[namespace] = part.as_uri()
    imports = "".join(
        f'<import namespace="{namespace}" schemaLocation="{location}"/>'
        for namespace, location in locations.items()
    )
    file.write_text(f'<schema xmlns="{XS}">{imports}</schema>')
    return file


def declared(texts: Iterable[str | bytes]) -> set[str]:
    """The global elements of these schemas."""
    return {
        f"{{{schema.get('targetNamespace')}}}{element.get('name')}"
        for schema in map(ElementTree.fromstring, texts)
        for element in schema.findall(f"{{{XS}}}element")
    }
