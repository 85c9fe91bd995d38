package peers;

import jakarta.jws.WebService;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.oasis_open.docs.wsn.b_2.NotificationMessageHolderType;
import org.oasis_open.docs.wsn.b_2.Notify;
import org.oasis_open.docs.wsn.bw_2.NotificationConsumer;

/** A consumer made from the official port type. */
@WebService(endpointInterface = "org.oasis_open.docs.wsn.bw_2.NotificationConsumer")
public final class Inbox implements NotificationConsumer {
    final BlockingQueue<NotificationMessageHolderType> messages = new LinkedBlockingQueue<>();

    Inbox() {}

    @Override
    public void notify(Notify request) {
        messages.addAll(request.getNotificationMessage());
    }
}
