package peers;

import static jakarta.jms.DeliveryMode.NON_PERSISTENT;
import static jakarta.jms.DeliveryMode.PERSISTENT;
import static jakarta.jms.Session.AUTO_ACKNOWLEDGE;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.time.Duration;
import java.util.stream.LongStream;

/** The workloads with one message in flight. */
final class Latency {
    private Latency() {}

    static Result request(Client client, Duration duration) throws JMSException {
        Session session = client.session(AUTO_ACKNOWLEDGE);
        Queue replyQueue = session.createQueue("replies");
        MessageConsumer replies = session.createConsumer(replyQueue);
        respond(client.session(AUTO_ACKNOWLEDGE), replyQueue);
        var sender = new Sender(session, session.createQueue("requests"), NON_PERSISTENT, 0);
        Sequence sequence = Sequence.ofEveryMessage(1);

        LongStream.Builder latencies = LongStream.builder();
        long start = System.nanoTime();
        long now = start;
        long number = 0;
        do {
            long sentAt = now;
            Message request = sender.message(number++);
            request.setJMSReplyTo(replyQueue);
            sender.send(request);
            sequence.check(replies.receive(Tally.PATIENCE.toMillis()));
            now = System.nanoTime();
            latencies.add(now - sentAt);
        } while (now - start < duration.toNanos());
        return Result.ofLatencies(latencies.build().toArray(), now - start);
    }

    /** The reply's producer is made beforehand, which spares the broker a look-up for each reply. */
    private static void respond(Session session, Queue replyQueue) throws JMSException {
        var sender = new Sender(session, replyQueue, NON_PERSISTENT, 0);
        Sequence sequence = Sequence.ofEveryMessage(1);
        session.createConsumer(session.createQueue("requests"))
                .setMessageListener((Listener) request -> sender.send(sender.message(sequence.check(request))));
    }

    /** Start-up is timed from outside, from launch to exit; the result covers only the message. */
    static Result firstMessage(Client client) throws JMSException {
        long start = System.nanoTime();
        Session session = client.session(AUTO_ACKNOWLEDGE);
        Queue queue = session.createQueue("bench");
        var sender = new Sender(session, queue, PERSISTENT, 0);
        sender.send(sender.message(0));
        Sequence.ofEveryMessage(1).check(session.createConsumer(queue).receive(Tally.PATIENCE.toMillis()));
        return Result.ofRate(1, System.nanoTime() - start);
    }
}
