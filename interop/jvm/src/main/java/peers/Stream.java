package peers;

import java.nio.ByteBuffer;
import java.util.function.Consumer;

/**
 * One end of a stream over Aeron or JGroups, as {@code jms bench publish} and {@code subscribe} are
 * for ours: a warm-up, a pause, and a run that each subscriber times from its first send.
 *
 * <p>Both ends run until they are killed, since the others may still need them.
 */
public final class Stream {
    private static final long PAUSE_NANOS = 1_000_000_000;
    private static final int SENDS_PER_LOOK_AT_THE_CLOCK = 256;

    // Offsets in a body.
    private static final int NUMBER = 0;
    private static final int RUN_STARTED_AT = 8;
    private static final int IS_LAST = 16;

    private Stream() {}

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler(new Abort());
        if (arguments.length != 4 && arguments.length != 7) {
            System.err.println("usage: aeron|jgroups DATAGRAM-BYTES ADDRESS DIRECTORY [SUBSCRIBERS WARM-UP SECONDS]");
            System.exit(2);
        }
        int datagramBytes = Integer.parseInt(arguments[1]);
        Transport transport = arguments[0].equals("aeron")
                ? new AeronTransport(arguments[2], arguments[3], datagramBytes)
                : new JGroupsTransport(arguments[2], datagramBytes);
        if (arguments.length == 4) {
            transport.subscribe(new Checker(), () -> System.err.println("ready"));
        }
        transport.awaitSubscribers(Integer.parseInt(arguments[4]));
        ByteBuffer body = ByteBuffer.allocate(Sender.BODY_BYTES);
        publishFor(transport, body, Double.parseDouble(arguments[5]));
        transport.serve(PAUSE_NANOS);
        body.putLong(RUN_STARTED_AT, System.currentTimeMillis());
        publishFor(transport, body, Double.parseDouble(arguments[6]));
        transport.publish(body.put(IS_LAST, (byte) 1).array());
        transport.serve(Long.MAX_VALUE);
    }

    private static void publishFor(Transport transport, ByteBuffer body, double seconds) throws Exception {
        for (long start = System.nanoTime(); System.nanoTime() - start < seconds * 1e9; ) {
            for (int sent = 0; sent < SENDS_PER_LOOK_AT_THE_CLOCK; sent++) {
                transport.publish(body.array());
                body.putLong(NUMBER, body.getLong(NUMBER) + 1);
            }
        }
    }

    /** Checks that every message comes once and in order, and prints the rate after the last. */
    private static final class Checker implements Consumer<ByteBuffer> {
        private long expected;
        private long timed;

        @Override
        public void accept(ByteBuffer body) {
            if (body.getLong(NUMBER) != expected++) {
                System.err.println("expected message " + (expected - 1) + ", got " + body.getLong(NUMBER));
                // Both libraries swallow a handler's exceptions.
                Runtime.getRuntime().halt(1);
            }
            long startedAt = body.getLong(RUN_STARTED_AT);
            timed += startedAt == 0 ? 0 : 1;
            if (body.get(IS_LAST) == 1) {
                long nanos = (System.currentTimeMillis() - startedAt) * 1_000_000;
                System.out.println(Result.ofRate(timed, nanos).toJson("subscribe"));
            }
        }
    }
}
