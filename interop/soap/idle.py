"""A CXF endpoint that does nothing, for the benchmark to compare our server with."""

import maven


def do_nothing_command(port: int) -> list[str]:
    """Builds it. It prints `ready`, and answers PFJM's publish at 127.0.0.1:PORT/publisher."""
    return ["java", "-cp", maven.build("cxf-idle"), "peers.DoNothing", str(port)]
