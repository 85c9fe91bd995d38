package peers;

/** Ends the process on a failure. A broker would swallow an exception thrown by a listener. */
final class Abort implements Thread.UncaughtExceptionHandler {
    static void because(Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    @Override
    public void uncaughtException(Thread thread, Throwable cause) {
        because(cause);
    }
}
