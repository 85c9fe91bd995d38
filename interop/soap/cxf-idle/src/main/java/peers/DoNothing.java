package peers;

import jakarta.jws.WebMethod;
import jakarta.jws.WebParam;
import jakarta.jws.WebResult;
import jakarta.jws.WebService;
import jakarta.xml.ws.Endpoint;

/** PFJM's publish with nothing behind it: what a call costs in CXF alone. */
@WebService(targetNamespace = DoNothing.PFJM)
public class DoNothing {
    static final String PFJM = "urn:jms-api:pfjm-ws:1";

    @WebMethod
    @WebResult(name = "messageId", targetNamespace = PFJM)
    public String publish(@WebParam(name = "message", targetNamespace = PFJM) String message) {
        return "ID:0";
    }

    public static void main(String[] arguments) throws InterruptedException {
        Endpoint.publish("http://127.0.0.1:" + arguments[0] + "/publisher", new DoNothing());
        System.out.println("ready");
        Thread.currentThread().join();
    }
}
