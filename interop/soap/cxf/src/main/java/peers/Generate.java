package peers;

import java.util.ArrayList;
import java.util.List;
import org.apache.cxf.tools.common.ToolContext;
import org.apache.cxf.tools.wsdlto.WSDLToJava;

/** Runs wsdl2java several times in one JVM. A lone ";" ends the arguments of each run. */
public final class Generate {
    private Generate() {}

    public static void main(String[] arguments) throws Exception {
        List<String> own = new ArrayList<>();
        for (String argument : arguments) {
            if (argument.equals(";")) {
                new WSDLToJava(own.toArray(String[]::new)).run(new ToolContext());
                own.clear();
            } else {
                own.add(argument);
            }
        }
    }
}
