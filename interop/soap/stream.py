"""A stream of numbered messages on one topic, and the requests that set one up."""

import re
import xml.etree.ElementTree as ET

from support import Server, post

COUNT = 1000
# The number after the last is the sentinel. Any repeat would come before it.
WHOLE = list(range(COUNT + 1))
TOPIC = "count"

WSN = "http://docs.oasis-open.org/wsn/b-2"
WSA = "http://www.w3.org/2005/08/addressing"
SIMPLE = "http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple"
RM_2007 = "http://docs.oasis-open.org/ws-rx/wsrm/200702"
RM_2005 = "http://schemas.xmlsoap.org/ws/2005/02/rm"
RELIABILITY = "http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd"
IMPATIENT = ("--max-backoff", "20ms")


def payload(number: int | str) -> str:
    return f'<e:Item xmlns:e="urn:example:stream">item-{number}</e:Item>'


def numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\bitem-(\d+)", text)]


def notify(number: int | str) -> str:
    return (
        f'<n:Notify xmlns:n="{WSN}"><n:NotificationMessage>'
        f'<n:Topic Dialect="{SIMPLE}">{TOPIC}</n:Topic><n:Message>{payload(number)}</n:Message>'
        "</n:NotificationMessage></n:Notify>"
    )


def envelope(body: str, headers: str = "") -> str:
    return (
        '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"'
        f' xmlns:n="{WSN}" xmlns:a="{WSA}">'
        f"<s:Header>{headers}</s:Header><s:Body>{body}</s:Body></s:Envelope>"
    )


def call(url: str, body: str) -> ET.Element:
    status, reply = post(url, envelope(body))
    assert status == 200, reply
    return ET.fromstring(reply)


def address_in(reply: ET.Element, reference: str) -> str:
    address = reply.findtext(f".//{{*}}{reference}/{{*}}Address")
    assert address, ET.tostring(reply)
    return address


def subscribe(server: Server, consumer: str, protocol: str | None = None) -> str:
    """Gives the address of the new subscription."""
    reliable = f'<Reliable xmlns="urn:jms-api:wsn:1">{protocol}</Reliable>'
    policy = f"<n:SubscriptionPolicy>{reliable}</n:SubscriptionPolicy>" if protocol else ""
    request = (
        f"<n:Subscribe><n:ConsumerReference><a:Address>{consumer}</a:Address></n:ConsumerReference>"
        f'<n:Filter><n:TopicExpression Dialect="{SIMPLE}">{TOPIC}</n:TopicExpression></n:Filter>'
        f"{policy}</n:Subscribe>"
    )
    return address_in(call(f"{server.url}/broker", request), "SubscriptionReference")


def publish(server: Server, numbers: list[int]) -> None:
    lines = "".join(payload(number) + "\n" for number in numbers)
    flags = ("--lines", "--property", "WSN_Payload=xml", "--transaction", "250")
    server.jms("send", f"topic:{TOPIC}", *flags, stdin=lines)


def publish_while_paused(server: Server, subscription: str) -> None:
    """Stores the whole stream before any of it is delivered, so no kill meets its publisher."""
    call(subscription, "<n:PauseSubscription/>")
    publish(server, WHOLE)
    call(subscription, "<n:ResumeSubscription/>")


class Witness:
    """A durable subscription, which sees all that a server publishes on the topic."""

    def __init__(self, server: Server) -> None:
        self._server = server
        server.jms("subscribe", f"topic:{TOPIC}", "--durable", "witness")

    def take(self, count: int = len(WHOLE)) -> list[int]:
        flags = ("--durable", "witness", "--count", str(count), "--idle", "60s")
        return numbers_in(self._server.jms("receive", f"topic:{TOPIC}", *flags))

    def take_after_sentinel(self) -> list[int]:
        """For when the sender has had all of its messages acknowledged."""
        publish(self._server, [COUNT])
        return self.take()
