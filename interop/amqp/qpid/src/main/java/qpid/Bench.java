package qpid;

import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * The workloads of {@code jms bench} on Qpid JMS. The arguments are the broker's URL and a workload.
 * Each line of input gives the seconds of one run, which a line of JSON answers, so the JVM stays warm.
 */
public final class Bench {
    private static final int BODY_BYTES = 128;
    private static final int TRANSACTION_SIZE = 100;
    private static final long PATIENCE_SECONDS = 60;

    /** {@code stride} is the number of sends between looks at the clock, and between commits. */
    private record Workload(int deliveryMode, int sessionMode, int producers, int stride) {
        static Workload named(String name) {
            return switch (name) {
                case "queue" -> new Workload(DeliveryMode.NON_PERSISTENT, Session.AUTO_ACKNOWLEDGE, 1, 256);
                case "durable-16" -> new Workload(DeliveryMode.PERSISTENT, Session.DUPS_OK_ACKNOWLEDGE, 16, 1);
                case "durable-tx" -> new Workload(DeliveryMode.PERSISTENT, Session.SESSION_TRANSACTED, 1, TRANSACTION_SIZE);
                default -> throw new IllegalArgumentException("no workload is named " + name);
            };
        }
    }

    private final Connection connection;
    private final Workload workload;
    private final String queue = "bench." + UUID.randomUUID();

    private Bench(Connection connection, Workload workload) {
        this.connection = connection;
        this.workload = workload;
    }

    public static void main(String[] arguments) throws Exception {
        var factory = new JmsConnectionFactory("jms", "secret", arguments[0]);
        Workload workload = Workload.named(arguments[1]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String figures;
            try (Connection connection = factory.createConnection()) {
                figures = new Bench(connection, workload).run((long) (Double.parseDouble(line) * 1e9));
            }
            System.out.println("{" + figures + ", \"peak_memory_bytes\": " + peakMemory() + "}");
        }
    }

    private static long peakMemory() throws IOException {
        String status = Files.readString(Path.of("/proc/self/status"));
        return 1024 * Long.parseLong(status.split("VmHWM:\\s*")[1].split(" ")[0]);
    }

    private String run(long nanos) throws Exception {
        CompletableFuture<Void> consumed = consume();
        var started = new CompletableFuture<Long>();
        List<FutureTask<Long>> tasks = new ArrayList<>();
        for (int index = 0; index < workload.producers(); index++) {
            var sender = new Sender(index);
            var task = new FutureTask<>(() -> sender.sendUntil(started.get() + nanos));
            var thread = new Thread(task);
            thread.setDaemon(true);
            thread.start();
            tasks.add(task);
        }
        connection.start();
        long start = System.nanoTime();
        started.complete(start);
        long sent = 0;
        for (FutureTask<Long> task : tasks) {
            sent += task.get();
        }
        consumed.get(PATIENCE_SECONDS, TimeUnit.SECONDS);
        return "\"messages\": " + sent + ", \"messages_per_second\": " + sent * 1e9 / (System.nanoTime() - start);
    }

    /** Ends once each producer's last message has come, and fails at one that is out of its turn. */
    private CompletableFuture<Void> consume() throws JMSException {
        Session session = connection.createSession(workload.sessionMode());
        MessageConsumer consumer = session.createConsumer(session.createQueue(queue));
        var done = new CompletableFuture<Void>();
        var expected = new Expected(workload.producers());
        consumer.setMessageListener(message -> {
            try {
                long count = expected.check((BytesMessage) message);
                if (session.getTransacted() && (count % TRANSACTION_SIZE == 0 || expected.unfinished == 0)) {
                    session.commit();
                }
                if (expected.unfinished == 0) {
                    done.complete(null);
                }
            } catch (JMSException | RuntimeException failure) {
                done.completeExceptionally(failure);
            }
        });
        return done;
    }

    /** A body begins with its producer, whether it is that producer's last, and its number. */
    private final class Sender {
        private final ByteBuffer body = ByteBuffer.allocate(BODY_BYTES);
        private final Session session = connection.createSession(workload.sessionMode());
        private final MessageProducer producer = session.createProducer(session.createQueue(queue));
        private final String stream = UUID.randomUUID() + ":";
        private long sent;

        Sender(int index) throws JMSException {
            body.put(0, (byte) index);
            producer.setDeliveryMode(workload.deliveryMode());
        }

        long sendUntil(long deadline) throws JMSException {
            do {
                send(workload.stride());
            } while (System.nanoTime() - deadline < 0);
            body.put(1, (byte) 1);
            send(1);
            return sent;
        }

        private void send(int count) throws JMSException {
            for (int index = 0; index < count; index++) {
                BytesMessage message = session.createBytesMessage();
                message.writeBytes(body.putLong(2, sent).array());
                if (workload.deliveryMode() == DeliveryMode.PERSISTENT && !session.getTransacted()) {
                    message.setStringProperty("_AMQ_DUPL_ID", stream + sent);
                }
                producer.send(message);
                sent++;
            }
            if (session.getTransacted()) {
                session.commit();
            }
        }
    }

    private static final class Expected {
        private final ByteBuffer body = ByteBuffer.allocate(BODY_BYTES);
        private final long[] next;
        private int unfinished;
        private long count;

        Expected(int producers) {
            next = new long[producers];
            unfinished = producers;
        }

        /** Returns how many messages have come. */
        long check(BytesMessage message) throws JMSException {
            if (message.readBytes(body.array()) != BODY_BYTES || body.getLong(2) != next[body.get(0)]++) {
                throw new IllegalStateException("a message was lost, repeated or out of order");
            }
            unfinished -= body.get(1);
            return ++count;
        }
    }
}
