package interop;

import java.io.StringWriter;
import javax.xml.stream.XMLStreamException;
import javax.xml.stream.XMLStreamWriter;
import javax.xml.transform.Source;
import org.apache.cxf.staxutils.StaxUtils;

final class Xml {
  private Xml() {}

  static String text(Source source) {
    var text = new StringWriter();
    try {
      XMLStreamWriter writer = StaxUtils.createXMLStreamWriter(text);
      StaxUtils.copy(source, writer);
      writer.close();
    } catch (XMLStreamException failure) {
      throw new IllegalArgumentException(failure);
    }
    return text.toString();
  }
}
