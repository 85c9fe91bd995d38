package peers;

import io.aeron.Aeron;
import io.aeron.ExclusivePublication;
import io.aeron.Publication;
import io.aeron.Subscription;
import io.aeron.driver.MediaDriver;
import io.aeron.driver.ThreadingMode;
import io.aeron.logbuffer.FragmentHandler;
import java.nio.ByteBuffer;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.agrona.concurrent.AgentInvoker;
import org.agrona.concurrent.UnsafeBuffer;

/** Aeron, with its driver run by the application's own thread. */
final class AeronTransport implements Transport {
    private static final int STREAM = 1;
    private static final int SOCKET_BUFFER_BYTES = 4 << 20;
    private static final int SENDS_PER_DRIVER_TURN = 64;

    private final AgentInvoker driver;
    private final Aeron aeron;
    private final String channel;
    private final UnsafeBuffer buffer = new UnsafeBuffer(new byte[0]);
    private ExclusivePublication publication;
    private long published;

    AeronTransport(String address, String directory, int mtu) {
        MediaDriver.Context context = new MediaDriver.Context()
                .aeronDirectoryName(directory)
                .dirDeleteOnStart(true)
                .threadingMode(ThreadingMode.INVOKER)
                .mtuLength(mtu)
                .initialWindowLength(512 << 10)
                .socketRcvbufLength(SOCKET_BUFFER_BYTES)
                .socketSndbufLength(SOCKET_BUFFER_BYTES)
                .socketMulticastTtl(1)
                .nakMulticastMaxBackoffNs(TimeUnit.MICROSECONDS.toNanos(100))
                .retransmitUnicastLingerNs(TimeUnit.MILLISECONDS.toNanos(1));
        driver = MediaDriver.launch(context).sharedAgentInvoker();
        aeron = Aeron.connect(new Aeron.Context()
                .aeronDirectoryName(directory)
                .useConductorAgentInvoker(true)
                .driverAgentInvoker(driver));
        channel = "aeron:udp?endpoint=239.255.77.3:7400|interface=" + address;
    }

    private int work() {
        return driver.invoke() + aeron.conductorAgentInvoker().invoke();
    }

    private void workOrYield() {
        if (work() == 0) {
            Thread.yield();
        }
    }

    @Override
    public void awaitSubscribers(int count) {
        publication = aeron.addExclusivePublication(channel + "|fc=min,g:7/" + count, STREAM);
        while (!publication.isConnected()) {
            workOrYield();
        }
    }

    @Override
    public void publish(byte[] body) {
        buffer.wrap(body);
        for (long outcome = publication.offer(buffer); outcome < 0; outcome = publication.offer(buffer)) {
            if (outcome != Publication.BACK_PRESSURED && outcome != Publication.ADMIN_ACTION) {
                throw new IllegalStateException(Publication.errorString(outcome));
            }
            workOrYield();
        }
        if (++published % SENDS_PER_DRIVER_TURN == 0) {
            work();
        }
    }

    @Override
    public void subscribe(Consumer<ByteBuffer> handler, Runnable ready) {
        Subscription subscription = aeron.addSubscription(channel + "|gtag=7", STREAM);
        ByteBuffer body = ByteBuffer.allocate(Sender.BODY_BYTES);
        FragmentHandler each = (source, offset, length, header) -> {
            source.getBytes(offset, body.array(), 0, length);
            handler.accept(body);
        };
        ready.run();
        while (true) {
            if (work() + subscription.poll(each, 1024) == 0) {
                Thread.yield();
            }
        }
    }

    @Override
    public void serve(long nanos) {
        for (long start = System.nanoTime(); System.nanoTime() - start < nanos; ) {
            workOrYield();
        }
    }
}
