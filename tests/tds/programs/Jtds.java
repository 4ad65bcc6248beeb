import java.sql.*;

/** Prints one line for each thing that it checks. The arguments are a port and a password. */
public class Jtds {
    public static void main(String[] arguments) throws Exception {
        Class.forName("net.sourceforge.jtds.jdbc.Driver");
        String url = "jdbc:jtds:sqlserver://127.0.0.1:" + arguments[0] + "/master";
        try (Connection db = DriverManager.getConnection(url, "admin", arguments[1])) {
            Statement plain = db.createStatement();
            plain.execute("CREATE PROC Opens @h uniqueidentifier OUTPUT AS "
                + "BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'billing' RETURN 7");
            plain.execute("CREATE TABLE t (id int IDENTITY, total decimal(9, 2), at datetime)");
            CallableStatement opens = db.prepareCall("{? = call Opens(?)}");
            opens.registerOutParameter(1, Types.INTEGER);
            opens.registerOutParameter(2, Types.VARCHAR);
            opens.execute();
            System.out.println(opens.getInt(1));

            db.setAutoCommit(false);
            PreparedStatement send = db.prepareStatement("SEND ON CONVERSATION ? (?)");
            send.setString(1, opens.getString(2));
            send.setString(2, "lost");
            send.execute();
            db.rollback();
            send.setString(2, "k".repeat(9000));
            send.execute();
            Savepoint point = db.setSavepoint();
            send.execute();
            db.rollback(point);
            db.commit();
            ResultSet rows = plain.executeQuery("RECEIVE message_body FROM billing");
            while (rows.next()) System.out.println(rows.getBytes(1).length);

            PreparedStatement insert = db.prepareStatement("INSERT t VALUES (?, ?)");
            for (int n = 0; n < 3; n++) {
                insert.setBigDecimal(1, new java.math.BigDecimal("1.25"));
                insert.setTimestamp(2, Timestamp.valueOf("2031-03-04 05:06:07.12"));
                insert.addBatch();
            }
            System.out.println(java.util.Arrays.toString(insert.executeBatch()));
            plain.setMaxRows(1);
            rows = plain.executeQuery("SELECT id, total, at FROM t ORDER BY id DESC");
            while (rows.next()) System.out.println(rows.getInt(1) + " " + rows.getBigDecimal(2) + " " + rows.getTimestamp(3));
            db.commit();

            plain.setQueryTimeout(1);
            try {
                plain.execute("WAITFOR (RECEIVE * FROM billing)");
            } catch (SQLException error) {
                System.out.println(error.getSQLState());
            }
            System.out.println(db.createStatement().executeUpdate("DELETE t"));
        }
    }
}
