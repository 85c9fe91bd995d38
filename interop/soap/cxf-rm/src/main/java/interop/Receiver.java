package interop;

import jakarta.jws.Oneway;
import jakarta.xml.ws.Endpoint;
import jakarta.xml.ws.Provider;
import jakarta.xml.ws.WebServiceProvider;
import javax.xml.transform.Source;

/**
 * Prints "ready", and then each Body that CXF delivers. Arguments: its address, and the protocol's
 * namespace.
 */
@WebServiceProvider
public final class Receiver implements Provider<Source> {
  private Receiver() {}

  @Oneway
  @Override
  public Source invoke(Source body) {
    System.out.println(Xml.text(body));
    return null;
  }

  public static void main(String[] arguments) {
    Endpoint.publish(arguments[0], new Receiver(), Reliable.features(arguments[1]));
    System.out.println("ready");
  }
}
