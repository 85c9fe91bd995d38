package peers;

import java.util.Locale;

enum Workload {
    QUEUE,
    FANOUT,
    SELECTORS,
    REQUEST,
    DURABLE_1,
    DURABLE_16,
    DURABLE_TX,
    STARTUP;

    static Workload named(String name) {
        return valueOf(name.toUpperCase(Locale.ROOT).replace('-', '_'));
    }

    boolean isPersistent() {
        return this == DURABLE_1 || this == DURABLE_16 || this == DURABLE_TX || this == STARTUP;
    }
}
