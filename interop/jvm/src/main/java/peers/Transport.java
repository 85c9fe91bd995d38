package peers;

import java.nio.ByteBuffer;
import java.util.function.Consumer;

/** Reliable multicast from one publisher to a known number of subscribers. */
interface Transport {
    /** Returns once the publisher has all its subscribers. */
    void awaitSubscribers(int count) throws Exception;

    /** Blocks while the slowest subscriber is behind. The body may be reused afterwards. */
    void publish(byte[] body) throws Exception;

    /** Gives each message to the handler, in order, and runs {@code ready} once it can. Never returns. */
    void subscribe(Consumer<ByteBuffer> handler, Runnable ready) throws Exception;

    /** Keeps repairing for this long. */
    void serve(long nanos) throws Exception;
}
