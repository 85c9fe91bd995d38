package interop;

import jakarta.xml.ws.WebServiceFeature;
import org.apache.cxf.ws.addressing.Names;
import org.apache.cxf.ws.addressing.WSAddressingFeature;
import org.apache.cxf.ws.rm.feature.RMFeature;
import org.apache.cxf.ws.rm.manager.DeliveryAssuranceType;
import org.apache.cxf.ws.rm.manager.RM10AddressingNamespaceType;
import org.apache.cxf.ws.rmp.v200502.RMAssertion;

/** Exactly once and in order, with quick retransmissions. */
final class Reliable {
  private static final long RETRANSMISSION_MILLISECONDS = 30;

  private Reliable() {}

  static WebServiceFeature[] features(String namespace) {
    var interval = new RMAssertion.BaseRetransmissionInterval();
    interval.setMilliseconds(RETRANSMISSION_MILLISECONDS);
    var assertion = new RMAssertion();
    assertion.setBaseRetransmissionInterval(interval);

    var assurance = new DeliveryAssuranceType();
    assurance.setExactlyOnce(new DeliveryAssuranceType.ExactlyOnce());
    assurance.setInOrder(new DeliveryAssuranceType.InOrder());

    var addressing = new RM10AddressingNamespaceType();
    addressing.setUri(Names.WSA_NAMESPACE_NAME);

    var reliable = new RMFeature();
    reliable.setRMNamespace(namespace);
    reliable.setRM10AddressingNamespace(addressing);
    reliable.setRMAssertion(assertion);
    reliable.setDeliveryAssurance(assurance);
    return new WebServiceFeature[] {new WSAddressingFeature(), reliable};
  }
}
