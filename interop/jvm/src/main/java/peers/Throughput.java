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
import peers.Workload.Kind;

/** The workloads that send for a while, and are timed until every consumer has every message. */
final class Throughput {
    private static final String NAME = "bench";
    /** Messages in a transaction, and between looks at the clock where a send is too quick to afford one. */
    private static final int BURST = 100;
    private static final int GROUPS = 1000;
    private static final Duration TIME_TO_LIVE = Duration.ofHours(1);

    private final Workload workload;
    private final Client client;
    private final int individualMode;
    private final Tally tally;
    private final List<Thread> loops = new ArrayList<>();
    private volatile boolean isOver;

    Throughput(Workload workload, Client client, int individualMode) {
        this.workload = workload;
        this.client = client;
        this.individualMode = individualMode;
        tally = new Tally(workload.kind() == Kind.FANOUT ? workload.consumers() : 1);
    }

    Result measure(Duration duration) throws Exception {
        Session session = null;
        for (int index = 0; index < workload.consumers(); index++) {
            if (session == null || !workload.isKeyed()) {
                session = client.session(consumingMode());
            }
            consume(session, index);
        }
        List<FutureTask<Long>> tasks = new ArrayList<>();
        for (int index = 0; index < workload.producers(); index++) {
            boolean commits = workload.isPersistent() && !workload.waitsForEachSync();
            Session sending = client.session(commits ? SESSION_TRANSACTED : AUTO_ACKNOWLEDGE);
            var sender = new Sender(sending, destination(sending), deliveryMode(), index);
            if (workload.kind() == Kind.EXPIRING) {
                sender.setTimeToLive(TIME_TO_LIVE);
            }
            tasks.add(new FutureTask<>(() -> sendFor(duration, sending, sender)));
        }
        long start = System.nanoTime();
        tasks.forEach(task -> new Thread(task).start());
        long sent = 0;
        for (FutureTask<Long> task : tasks) {
            sent += task.get();
        }
        tally.await(sent);
        Result result = Result.ofRate(sent, System.nanoTime() - start);
        isOver = true;
        for (Thread loop : loops) {
            loop.join();
        }
        return result;
    }

    private Destination destination(Session session) throws JMSException {
        return workload.isTopic() ? session.createTopic(NAME) : session.createQueue(NAME);
    }

    private int deliveryMode() {
        return workload.isPersistent() ? PERSISTENT : NON_PERSISTENT;
    }

    private int consumingMode() {
        return switch (workload.kind()) {
            case CONTAINER, RELAY, DURABLE_TX -> SESSION_TRANSACTED;
            case DURABLE_1, DURABLE_16 -> DUPS_OK_ACKNOWLEDGE;
            case INDIVIDUAL -> individualMode;
            default -> AUTO_ACKNOWLEDGE;
        };
    }

    /** A container is what Spring's is with transacted sessions: a commit after each message. */
    private void consume(Session session, int index) throws JMSException {
        Kind kind = workload.kind();
        String selector = switch (kind) {
            case SELECTORS -> "k = " + index;
            case RANGES -> "k >= " + index + " AND k < " + (index + 1);
            default -> null;
        };
        MessageConsumer consumer = session.createConsumer(destination(session), selector);
        Sequence sequence = workload.isKeyed()
                ? new Sequence(1, index, workload.consumers())
                : Sequence.ofEveryMessage(workload.producers());
        boolean hasOrder = workload.isTopic() || workload.consumers() == 1;
        Sender onward = kind == Kind.RELAY ? new Sender(session, session.createTopic("onward"), deliveryMode(), 0) : null;
        Listener listener = message -> {
            long number = hasOrder ? sequence.check(message) : sequence.read(message);
            if (onward != null) {
                onward.send(onward.message(number));
            }
            if (kind == Kind.INDIVIDUAL) {
                message.acknowledge();
            } else if (kind == Kind.DURABLE_TX ? (number + 1) % BURST == 0 : session.getTransacted()) {
                session.commit();
            }
            tally.add(1);
        };
        switch (kind) {
            case QUEUE, COMPETING, INDIVIDUAL, GROUPED, EXPIRING -> {
                var loop = new Thread(() -> receive(consumer, listener));
                loops.add(loop);
                loop.start();
            }
            default -> consumer.setMessageListener(listener);
        }
    }

    private void receive(MessageConsumer consumer, Listener listener) {
        try {
            while (!isOver) {
                Message message = consumer.receive(100);
                if (message != null) {
                    listener.handle(message);
                }
            }
        } catch (JMSException failure) {
            Abort.because(failure);
        }
    }

    private long sendFor(Duration duration, Session session, Sender sender) throws JMSException {
        long deadline = System.nanoTime() + duration.toNanos();
        // A deep backlog would cost the JVM collections and paging.
        int window = workload.isPersistent() ? 1000 : 8000;
        long sent = 0;
        do {
            for (int index = 0; index < (workload.waitsForEachSync() ? 1 : BURST); index++, sent++) {
                Message message = sender.message(sent);
                if (workload.isKeyed()) {
                    message.setIntProperty("k", (int) (sent % workload.consumers()));
                } else if (workload.kind() == Kind.GROUPED) {
                    message.setStringProperty("JMSXGroupID", "customer-" + sent % GROUPS);
                }
                sender.send(message);
            }
            if (session.getTransacted()) {
                session.commit();
            }
            tally.await(sent - window);
        } while (System.nanoTime() - deadline < 0);
        return sent;
    }
}
