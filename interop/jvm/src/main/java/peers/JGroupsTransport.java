package peers;

import java.io.ByteArrayInputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.jgroups.BytesMessage;
import org.jgroups.JChannel;
import org.jgroups.Message;
import org.jgroups.Receiver;

/** JGroups, with the fixed-window protocols and no diagnostics socket. */
final class JGroupsTransport implements Transport {
    private static final String STACK = """
            <config xmlns="urn:org:jgroups">
              <UDP bind_addr="%s" mcast_addr="239.255.77.5" mcast_port="7400" ip_ttl="1" diag.enabled="false"
                   bundler.max_size="%d" mcast_recv_buf_size="4M" ucast_recv_buf_size="4M"
                   mcast_send_buf_size="4M" ucast_send_buf_size="4M"/>
              <PING num_discovery_runs="3"/>
              <MERGE3 min_interval="1s" max_interval="2s"/>
              <NAKACK4 capacity="6000" xmit_interval="5"/>
              <UNICAST4 xmit_interval="5"/>
              <pbcast.GMS print_local_addr="false" join_timeout="1s"/>
            </config>
            """;

    private final JChannel channel;

    JGroupsTransport(String address, int bundleBytes) throws Exception {
        byte[] stack = STACK.formatted(address, bundleBytes).getBytes(StandardCharsets.UTF_8);
        channel = new JChannel(new ByteArrayInputStream(stack));
    }

    @Override
    public void awaitSubscribers(int count) throws Exception {
        channel.connect("bench");
        while (channel.getView().size() <= count) {
            Thread.sleep(10);
        }
    }

    @Override
    public void publish(byte[] body) throws Exception {
        channel.send(new BytesMessage(null, body.clone()).setFlag(Message.TransientFlag.DONT_LOOPBACK));
    }

    @Override
    public void subscribe(Consumer<ByteBuffer> handler, Runnable ready) throws Exception {
        channel.setReceiver(new Receiver() {
            @Override
            public void receive(Message message) {
                handler.accept(ByteBuffer.wrap(message.getArray()).slice(message.getOffset(), message.getLength()));
            }
        });
        channel.connect("bench");
        ready.run();
        serve(Long.MAX_VALUE);
    }

    @Override
    public void serve(long nanos) throws InterruptedException {
        TimeUnit.NANOSECONDS.sleep(nanos);
    }
}
