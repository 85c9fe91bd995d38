package peers;

import jakarta.jms.ConnectionFactory;
import java.nio.file.Path;

/** An embedded broker with a store, tuned for one workload and reachable only inside this JVM. */
interface Broker {
    static Broker start(String name, Workload workload, Path directory) throws Exception {
        return switch (name) {
            case "classic" -> new Classic(workload, directory);
            case "artemis" -> new Artemis(workload, directory);
            default -> throw new IllegalArgumentException("unknown broker: " + name);
        };
    }

    ConnectionFactory connectionFactory();

    /** The broker's own session mode in which each message is acknowledged by itself. */
    int individualMode();

    void stop() throws Exception;
}
