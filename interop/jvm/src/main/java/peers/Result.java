package peers;

import java.util.Arrays;

/** The figures of one run. The latencies are zero for a workload that measures none. */
record Result(long messages, long elapsedNanos, double p50Micros, double p99Micros) {
    static Result ofRate(long messages, long elapsedNanos) {
        return new Result(messages, elapsedNanos, 0, 0);
    }

    static Result ofLatencies(long[] nanos, long elapsedNanos) {
        Arrays.sort(nanos);
        int count = nanos.length;
        return new Result(count, elapsedNanos, nanos[count / 2] / 1e3, nanos[(int) (count * 0.99)] / 1e3);
    }

    String toJson(String workload) {
        return "{\"workload\": \"" + workload + "\", \"messages\": " + messages
                + ", \"messages_per_second\": " + messages * 1e9 / elapsedNanos
                + ", \"p50_us\": " + p50Micros + ", \"p99_us\": " + p99Micros + "}";
    }
}
