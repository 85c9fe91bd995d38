"""The part that test_clients.py describes, on Qpid Proton."""

import sys
import threading

from proton import Event, Message
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import ApplicationEvent, Container, EventInjector, Selector

ADDRESS, NAME, *PEERS = sys.argv[1:]


def note(address: str, number: int) -> Message:
    body = "é" * (300_000 if number == 2 else 3)
    return Message(address=address, body=body, properties={"sender": NAME, "n": number})


class Partner(MessagingHandler, TransactionHandler):
    def __init__(self) -> None:
        super().__init__()
        self.injector = EventInjector()
        self.opened = 0

    def on_start(self, event: Event) -> None:
        self.container = event.container
        self.container.selectable(self.injector)
        url = f"amqp://{NAME}:secret@{ADDRESS}"
        self.connection = self.container.connect(url)
        self.inbox = self.container.create_receiver(
            self.connection, f"inbox.{NAME}", options=Selector("n > 0")
        )
        self.container.create_receiver(self.connection, "topic:news")
        self.container.create_receiver(self.connection, f"ask.{NAME}")
        self.replies = self.container.create_receiver(self.connection, dynamic=True)
        self.sender = self.container.create_sender(self.connection)

    def on_link_opened(self, event: Event) -> None:
        self.opened += 1
        if self.opened == 5:
            print("ready", flush=True)

    def on_go(self, event: Event) -> None:
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event: Event) -> None:
        reply_to = self.replies.remote_source.address
        for peer in PEERS:
            for number in range(3):
                event.transaction.send(self.sender, note(f"inbox.{peer}", number))
            request = Message(
                address=f"ask.{peer}", body="who", reply_to=reply_to, correlation_id=f"to-{peer}"
            )
            event.transaction.send(self.sender, request)
        event.transaction.commit()

    def on_transaction_committed(self, event: Event) -> None:
        self.sender.send(note("topic:news", 1))

    def on_message(self, event: Event) -> None:
        message = event.message
        if event.receiver == self.replies:
            print("reply", message.body, message.correlation_id, flush=True)
        elif message.reply_to:
            self.sender.send(
                Message(address=message.reply_to, body=NAME, correlation_id=message.correlation_id)
            )
        else:
            where = "inbox" if event.receiver == self.inbox else "news"
            said = message.properties
            print(where, said["sender"], int(said["n"]), message.body.count("é"), flush=True)

    def on_leave(self, event: Event) -> None:
        self.injector.close()
        self.connection.close()


def follow_input(injector: EventInjector) -> None:
    sys.stdin.readline()
    injector.trigger(ApplicationEvent("go"))
    sys.stdin.read()
    injector.trigger(ApplicationEvent("leave"))


if __name__ == "__main__":
    partner = Partner()
    threading.Thread(target=follow_input, args=[partner.injector], daemon=True).start()
    Container(partner).run()
