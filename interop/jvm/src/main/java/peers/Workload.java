package peers;

import java.util.List;
import java.util.Locale;

/** A workload of {@code jms bench}, with the same options. */
record Workload(Kind kind, int consumers, boolean isPersistent) {
    enum Kind {
        QUEUE,
        LISTENER,
        CONTAINER,
        RELAY,
        COMPETING,
        INDIVIDUAL,
        GROUPED,
        EXPIRING,
        FANOUT,
        SELECTORS,
        RANGES,
        REQUEST,
        DURABLE_1,
        DURABLE_16,
        DURABLE_TX,
        STARTUP
    }

    private static final String CONSUMERS = "--consumers=";

    static Workload parse(List<String> words) {
        Kind kind = Kind.valueOf(words.get(0).toUpperCase(Locale.ROOT).replace('-', '_'));
        int consumers = switch (kind) {
            case COMPETING -> 4;
            case FANOUT -> 3;
            case SELECTORS, RANGES -> 1000;
            default -> 1;
        };
        for (String word : words) {
            if (word.startsWith(CONSUMERS)) {
                consumers = Integer.parseInt(word.substring(CONSUMERS.length()));
            }
        }
        return new Workload(kind, consumers, words.contains("--persistent") || kind.compareTo(Kind.DURABLE_1) >= 0);
    }

    boolean isKeyed() {
        return kind == Kind.SELECTORS || kind == Kind.RANGES;
    }

    boolean isTopic() {
        return isKeyed() || kind == Kind.FANOUT;
    }

    /** Whether its producers wait for the sync of each message. Other persistent ones commit every 100. */
    boolean waitsForEachSync() {
        return kind == Kind.DURABLE_1 || kind == Kind.DURABLE_16 || kind == Kind.STARTUP;
    }

    /** With a store, a broker syncs each commit even of messages that it does not store. */
    boolean needsNoStore() {
        return !isPersistent && (kind == Kind.CONTAINER || kind == Kind.RELAY);
    }

    int producers() {
        return kind == Kind.DURABLE_16 ? 16 : 1;
    }
}
