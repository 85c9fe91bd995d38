package peers;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;

/**
 * Runs one workload on one embedded broker.
 *
 * <p>Each line of input, {@code SECONDS DIRECTORY}, asks for a run on a new broker, and is
 * answered by one line of JSON. Between runs no broker exists, so the JVM stays warm but idle.
 */
public final class Main {
    private Main() {}

    public static void main(String[] arguments) throws Exception {
        // The brokers' threads would otherwise keep a failed run alive.
        Thread.setDefaultUncaughtExceptionHandler(new Abort());
        if (arguments.length < 2) {
            System.err.println("usage: peers classic|artemis WORKLOAD [OPTION...], with SECONDS DIRECTORY lines as input");
            System.exit(2);
        }
        Workload workload = Workload.parse(List.of(arguments).subList(1, arguments.length));
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] fields = line.split(" ", 2);
            Duration duration = Duration.ofNanos((long) (Double.parseDouble(fields[0]) * 1e9));
            Broker broker = Broker.start(arguments[0], workload, Path.of(fields[1]));
            Result result;
            try (Client client = new Client(broker.connectionFactory())) {
                result = switch (workload.kind()) {
                    case REQUEST -> Latency.request(client, duration);
                    case STARTUP -> Latency.firstMessage(client);
                    default -> new Throughput(workload, client, broker.individualMode()).measure(duration);
                };
            }
            broker.stop();
            System.out.println(result.toJson(arguments[1]));
        }
        System.exit(0);
    }
}
