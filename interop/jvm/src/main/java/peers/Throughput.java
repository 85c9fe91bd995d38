package peers;

import static jakarta.jms.DeliveryMode.NON_PERSISTENT;
import static jakarta.jms.DeliveryMode.PERSISTENT;
import static jakarta.jms.Session.AUTO_ACKNOWLEDGE;
import static jakarta.jms.Session.DUPS_OK_ACKNOWLEDGE;
import static jakarta.jms.Session.SESSION_TRANSACTED;

import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.FutureTask;

/** The workloads that send for a while, and are timed until every consumer has every message. */
final class Throughput {
    private static final String NAME = "bench";
    private static final int FANOUT_SUBSCRIBERS = 3;
    private static final int SELECTOR_SUBSCRIBERS = 1000;
    private static final int TRANSACTION_SIZE = 100;
    /** Messages between looks at the clock, where a send is too quick to afford one. */
    private static final int BURST = 100;
    /** How far a sender may run ahead. A deep backlog would cost the JVM collections and paging. */
    private static final int WINDOW = 5000;

    /** Sends one message. */
    private interface Producer {
        void send(long number) throws JMSException;
    }

    private interface Address {
        Destination in(Session session) throws JMSException;
    }

    private Throughput() {}

    static Result queue(Client client, Duration duration) throws Exception {
        return toAll(client, duration, 1, session -> session.createQueue(NAME));
    }

    static Result fanout(Client client, Duration duration) throws Exception {
        return toAll(client, duration, FANOUT_SUBSCRIBERS, session -> session.createTopic(NAME));
    }

    private static Result toAll(Client client, Duration duration, int consumers, Address address) throws Exception {
        var tally = new Tally(consumers);
        for (int consumer = 0; consumer < consumers; consumer++) {
            Session consuming = client.session(AUTO_ACKNOWLEDGE);
            listen(consuming.createConsumer(address.in(consuming)), Sequence.ofEveryMessage(1), tally);
        }
        Session session = client.session(AUTO_ACKNOWLEDGE);
        var sender = new Sender(session, address.in(session), NON_PERSISTENT, 0);
        return measure(List.of(number -> sender.send(sender.message(number))), BURST, tally, duration);
    }

    static Result selectors(Client client, Duration duration) throws Exception {
        var tally = new Tally(1);
        Session consuming = client.session(AUTO_ACKNOWLEDGE);
        for (int key = 0; key < SELECTOR_SUBSCRIBERS; key++) {
            MessageConsumer consumer = consuming.createConsumer(consuming.createTopic(NAME), "k = " + key);
            listen(consumer, new Sequence(1, key, SELECTOR_SUBSCRIBERS), tally);
        }
        Session session = client.session(AUTO_ACKNOWLEDGE);
        var sender = new Sender(session, session.createTopic(NAME), NON_PERSISTENT, 0);
        Producer producer = number -> {
            Message message = sender.message(number);
            message.setIntProperty("k", (int) (number % SELECTOR_SUBSCRIBERS));
            sender.send(message);
        };
        return measure(List.of(producer), BURST, tally, duration);
    }

    static Result durable(Client client, Duration duration, int senders) throws Exception {
        var tally = new Tally(1);
        Session consuming = client.session(DUPS_OK_ACKNOWLEDGE);
        listen(consuming.createConsumer(consuming.createQueue(NAME)), Sequence.ofEveryMessage(senders), tally);
        List<Producer> producers = new ArrayList<>();
        for (int index = 0; index < senders; index++) {
            Session session = client.session(AUTO_ACKNOWLEDGE);
            var sender = new Sender(session, session.createQueue(NAME), PERSISTENT, index);
            producers.add(number -> sender.send(sender.message(number)));
        }
        return measure(producers, 1, tally, duration);
    }

    static Result transacted(Client client, Duration duration) throws Exception {
        var tally = new Tally(1);
        Session consuming = client.session(SESSION_TRANSACTED);
        Sequence sequence = Sequence.ofEveryMessage(1);
        consuming.createConsumer(consuming.createQueue(NAME)).setMessageListener((Listener) message -> {
            if (endsTransaction(sequence.check(message))) {
                consuming.commit();
                tally.add(TRANSACTION_SIZE);
            }
        });
        Session session = client.session(SESSION_TRANSACTED);
        var sender = new Sender(session, session.createQueue(NAME), PERSISTENT, 0);
        Producer producer = number -> {
            sender.send(sender.message(number));
            if (endsTransaction(number)) {
                session.commit();
            }
        };
        return measure(List.of(producer), TRANSACTION_SIZE, tally, duration);
    }

    private static boolean endsTransaction(long number) {
        return (number + 1) % TRANSACTION_SIZE == 0;
    }

    private static void listen(MessageConsumer consumer, Sequence sequence, Tally tally) throws JMSException {
        consumer.setMessageListener((Listener) message -> {
            sequence.check(message);
            tally.add(1);
        });
    }

    private static Result measure(List<Producer> producers, int burst, Tally tally, Duration duration)
            throws Exception {
        long start = System.nanoTime();
        long deadline = start + duration.toNanos();
        List<FutureTask<Long>> tasks = new ArrayList<>();
        for (Producer producer : producers) {
            var task = new FutureTask<>(() -> sendUntil(deadline, producer, burst, tally));
            tasks.add(task);
            new Thread(task).start();
        }
        long sent = 0;
        for (FutureTask<Long> task : tasks) {
            sent += task.get();
        }
        tally.await(sent);
        return Result.ofRate(sent, System.nanoTime() - start);
    }

    private static long sendUntil(long deadline, Producer producer, int burst, Tally tally) throws JMSException {
        long sent = 0;
        do {
            for (int index = 0; index < burst; index++) {
                producer.send(sent++);
            }
            tally.await(sent - WINDOW);
        } while (System.nanoTime() - deadline < 0);
        return sent;
    }
}
