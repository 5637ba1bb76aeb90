// The JVM turns faults into exceptions and safepoints, and SIGTERM into shutdown hooks.
public class Host {
  static int depth(int n) { return depth(n + 1) + 1; }

  public static void main(String[] arguments) throws Exception {
    String[] texts = {"text", null};
    int caught = 0;
    for (int i = 0; i < 1_000_000; i++) {
      try {
        texts[i % 1000 == 999 ? 1 : 0].length();
      } catch (NullPointerException expected) {
        caught++;
      }
      if (i % 100_000 == 0) System.gc();
    }
    try {
      depth(0);
    } catch (StackOverflowError expected) {
      caught++;
    }
    int status = new ProcessBuilder("true").start().waitFor();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("goodbye")));
    System.out.println(caught == 1001 && status == 0 ? "ready" : "wrong");
    Thread.sleep(60_000);
  }
}
