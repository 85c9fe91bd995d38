package interop;

import jakarta.xml.ws.BindingProvider;
import jakarta.xml.ws.Dispatch;
import jakarta.xml.ws.Service;
import jakarta.xml.ws.WebServiceException;
import jakarta.xml.ws.soap.SOAPBinding;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.util.logging.Level;
import java.util.logging.Logger;
import javax.xml.namespace.QName;
import javax.xml.transform.Source;
import javax.xml.transform.stream.StreamSource;
import org.apache.cxf.Bus;
import org.apache.cxf.BusFactory;
import org.apache.cxf.ws.rm.RMManager;

/**
 * Sends each line of its input once, as a Body, and ends when CXF has had them all acknowledged.
 * Arguments: the address, the protocol's namespace, the action, and "one-way" or "two-way".
 */
public final class Sender {
  private Sender() {}

  public static void main(String[] arguments) throws IOException, InterruptedException {
    // CXF would log each loss with a stack trace.
    Logger.getLogger("").setLevel(Level.SEVERE);
    Bus bus = BusFactory.getDefaultBus();
    var name = new QName("urn:example:stream", "Sink");
    Service service = Service.create(name);
    service.addPort(name, SOAPBinding.SOAP11HTTP_BINDING, arguments[0]);
    Dispatch<Source> dispatch =
        service.createDispatch(
            name, Source.class, Service.Mode.PAYLOAD, Reliable.features(arguments[1]));
    dispatch.getRequestContext().put(BindingProvider.SOAPACTION_USE_PROPERTY, true);
    dispatch.getRequestContext().put(BindingProvider.SOAPACTION_URI_PROPERTY, arguments[2]);

    var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      Source body = new StreamSource(new StringReader(line));
      try {
        if (arguments[3].equals("one-way")) {
          dispatch.invokeOneWay(body);
        } else {
          Source reply = dispatch.invoke(body);
          System.out.println(reply == null ? "" : Xml.text(reply));
        }
      } catch (WebServiceException failure) {
        // CXF reports a first attempt that fails, and then repeats the message by itself.
        System.err.println(failure);
      }
    }
    while (!bus.getExtension(RMManager.class).getRetransmissionQueue().isEmpty()) {
      Thread.sleep(20);
    }
    // This ends the sequence.
    bus.shutdown(true);
    System.exit(0);
  }
}
