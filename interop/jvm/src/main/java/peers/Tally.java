package peers;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/** Counts deliveries to all the consumers of a run. */
final class Tally {
    /** How long a message may take before it counts as lost. */
    static final Duration PATIENCE = Duration.ofSeconds(60);

    private static final long POLL_NANOS = 200_000;

    private final AtomicLong deliveries = new AtomicLong();
    private final int copies;

    /** {@code copies} is the number of consumers that each message should reach. */
    Tally(int copies) {
        this.copies = copies;
    }

    void add(int count) {
        deliveries.addAndGet(count);
    }

    /** Polls, so that a listener never pays for waking anyone. */
    void await(long messages) {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        while (deliveries.get() < messages * copies) {
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException("lost messages: " + deliveries + " of " + messages * copies + " arrived");
            }
            LockSupport.parkNanos(POLL_NANOS);
        }
    }
}
