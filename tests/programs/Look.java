/** A remote function that returns what a Java worker sees of its env. */
public class Look {
  public static String look() throws Exception {
    Object fromJar = Class.forName("extra.Extra").getField("TEXT").get(null);
    String folder = String.join(",", new java.io.File(".").list());
    return String.join(" ", System.getenv("A"), System.getenv("B"), folder, fromJar.toString());
  }
}
