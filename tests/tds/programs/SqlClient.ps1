# Prints one line for each thing that it checks.
param($Port, $Password)
$ErrorActionPreference = 'Stop'
$source = @'
using System;
using System.Collections.Concurrent;
using System.Data;
using System.Data.SqlClient;
using System.Reflection;
using System.Transactions;

public static class Checks {
    static object Scalar(SqlConnection db, string text) => new SqlCommand(text, db).ExecuteScalar();

    public static void Run(string options) {
        using var db = new SqlConnection(options);
        db.Open();
        Scalar(db, "CREATE TABLE dbo.t (id int IDENTITY PRIMARY KEY, name nvarchar(20) NOT NULL)");
        Scalar(db, "CREATE PROC Named @id int, @name nvarchar(20) OUTPUT AS SELECT @name = name FROM t WHERE id = @id RETURN 7");

        // This build of SqlClient never makes its dispatcher.
        var dispatcher = typeof(SqlDependency).Assembly.GetType("SqlDependencyProcessDispatcher");
        var hidden = BindingFlags.NonPublic | BindingFlags.Static | BindingFlags.Instance;
        var instance = dispatcher.GetField("s_staticInstance", hidden);
        if (instance.GetValue(null) == null)
            instance.SetValue(null, dispatcher.GetConstructor(hidden, new[] { typeof(object) }).Invoke(new object[] { null }));
        SqlDependency.Start(options);
        var heard = new BlockingCollection<string>();
        foreach (var query in new[] { "SELECT name FROM dbo.t", "SELECT * FROM dbo.t", "SELECT id FROM dbo.t WHERE id > @least" }) {
            var watched = new SqlCommand(query, db);
            if (query.Contains("@")) watched.Parameters.AddWithValue("@least", 0);
            new SqlDependency(watched).OnChange += (_, e) => heard.Add($"{e.Type} {e.Source} {e.Info}");
            watched.ExecuteReader().Close();
            if (!query.Contains("*")) Scalar(db, "INSERT t VALUES (N'first')");
            Console.WriteLine(heard.TryTake(out var said, 20000) ? said : "nothing");
        }
        SqlDependency.Stop(options);
        Console.WriteLine(Scalar(db, "SELECT COUNT(*) FROM sys.objects WHERE name LIKE 'SqlQuery%'"));

        var adapter = new SqlDataAdapter("SELECT id, name FROM t", db) { MissingSchemaAction = MissingSchemaAction.AddWithKey };
        new SqlCommandBuilder(adapter);
        var table = new DataTable();
        adapter.Fill(table);
        table.Rows[0]["name"] = "changed";
        Console.WriteLine($"{table.PrimaryKey[0]} {table.Columns[1].AllowDBNull} {adapter.Update(table)}");

        var named = new SqlCommand("Named", db) { CommandType = CommandType.StoredProcedure };
        SqlCommandBuilder.DeriveParameters(named);
        named.Parameters["@id"].Value = 1;
        named.Parameters["@name"].Value = DBNull.Value;
        named.ExecuteNonQuery();
        Console.WriteLine($"{named.Parameters[0].Value} {named.Parameters["@name"].Value}");

        foreach (var completes in new[] { false, true }) {
            using var scope = new TransactionScope();
            for (var turn = 0; turn < 2; turn++) {
                using var pooled = new SqlConnection(options);
                pooled.Open();
                Scalar(pooled, "INSERT t VALUES (N'scoped')");
            }
            if (completes) scope.Complete();
        }
        using (var tx = db.BeginTransaction()) {
            tx.Save("before");
            new SqlCommand("DELETE t", db, tx).ExecuteNonQuery();
            tx.Rollback("before");
            tx.Commit();
        }
        Console.WriteLine(Scalar(db, "SELECT COUNT(*) FROM t WHERE name = 'scoped'"));

        try {
            new SqlCommand("WAITFOR (RECEIVE * FROM billing)", db) { CommandTimeout = 1 }.ExecuteNonQuery();
        } catch (SqlException error) {
            Console.WriteLine(error.Number);
        }
        try {
            new SqlBulkCopy(db) { DestinationTableName = "t" }.WriteToServer(table);
        } catch (Exception error) {
            Console.WriteLine((error.InnerException ?? error).Message.Contains("bulk load"));
        }
    }
}
'@
$assemblies = 'System.Data.SqlClient', 'System.Data.Common', 'System.Transactions.Local', 'System.Console',
    'System.Collections.Concurrent', 'System.ComponentModel.Primitives', 'System.ComponentModel.TypeConverter',
    'System.Xml.ReaderWriter', 'System.ComponentModel'
Add-Type -TypeDefinition $source -ReferencedAssemblies $assemblies -IgnoreWarnings -WarningAction SilentlyContinue
[Checks]::Run("Server=127.0.0.1,$Port;User ID=admin;Password=$Password;Database=master")
