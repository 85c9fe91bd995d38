// The part that test_clients.py describes, on Azure's go-amqp.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/Azure/go-amqp"
)

var background = context.Background()

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func listen(receiver *amqp.Receiver, handle func(*amqp.Message)) {
	go func() {
		for {
			message, err := receiver.Receive(background, nil)
			if err != nil {
				return
			}
			check(receiver.AcceptMessage(background, message))
			handle(message)
		}
	}()
}

func report(where string) func(*amqp.Message) {
	return func(message *amqp.Message) {
		said := message.ApplicationProperties
		fmt.Println(where, said["sender"], said["n"], strings.Count(message.Value.(string), "é"))
	}
}

func note(name string, number int) *amqp.Message {
	letters := 3
	if number == 2 {
		letters = 300_000
	}
	return &amqp.Message{Value: strings.Repeat("é", letters), ApplicationProperties: map[string]any{"sender": name, "n": number}}
}

func main() {
	name, peers := os.Args[2], os.Args[3:]
	connection := must(amqp.Dial(background, "amqp://"+name+":secret@"+os.Args[1], nil))
	session := must(connection.NewSession(background, nil))
	send := func(address string, messages ...*amqp.Message) {
		sender := must(session.NewSender(background, address, nil))
		for _, message := range messages {
			check(sender.Send(background, message, nil))
		}
		check(sender.Close(background))
	}

	selected := &amqp.ReceiverOptions{Filters: []amqp.LinkFilter{amqp.NewSelectorFilter("n > 0")}}
	listen(must(session.NewReceiver(background, "inbox."+name, selected)), report("inbox"))
	listen(must(session.NewReceiver(background, "topic:news", nil)), report("news"))
	listen(must(session.NewReceiver(background, "ask."+name, nil)), func(request *amqp.Message) {
		properties := &amqp.MessageProperties{CorrelationID: request.Properties.CorrelationID}
		send(*request.Properties.ReplyTo, &amqp.Message{Value: name, Properties: properties})
	})
	replies := must(session.NewReceiver(background, "", &amqp.ReceiverOptions{DynamicAddress: true}))
	listen(replies, func(reply *amqp.Message) { fmt.Println("reply", reply.Value, reply.Properties.CorrelationID) })
	fmt.Println("ready")

	input := bufio.NewReader(os.Stdin)
	must(input.ReadString('\n'))
	replyTo := replies.Address()
	for _, peer := range peers {
		send("inbox."+peer, note(name, 0), note(name, 1), note(name, 2))
		properties := &amqp.MessageProperties{ReplyTo: &replyTo, CorrelationID: "to-" + peer}
		send("ask."+peer, &amqp.Message{Value: "who", Properties: properties})
	}
	send("topic:news", note(name, 1))
	must(io.Copy(io.Discard, input))
	check(connection.Close())
}
