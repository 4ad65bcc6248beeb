"""Procedures, functions, triggers, roles and metadata, by their pages in Microsoft's reference."""

import pytest

from support.statement_tables import mismatches

# The transaction is left open, so that each case is undone.
SETUP = """
    BEGIN TRAN CREATE TABLE t (k int IDENTITY PRIMARY KEY, v int NOT NULL DEFAULT 7)
    INSERT t VALUES (10), (20)
"""
ADD = "CREATE PROC p @a int, @b int = 2, @c int = 0 OUTPUT AS SET @c += @a + @b RETURN 5 GO"
ABOVE = "CREATE FUNCTION f (@v int = 15) RETURNS TABLE AS RETURN SELECT k FROM t WHERE v > @v GO"
UP_TO = """CREATE FUNCTION f (@n int) RETURNS @r TABLE (id int IDENTITY, n int CHECK (n < 5)) AS
    BEGIN WHILE @n > 0 BEGIN INSERT @r VALUES (@n) SET @n -= 1 END RETURN END GO"""
VIEW = "CREATE VIEW w AS SELECT k, v * 2 AS twice FROM t GO"
ON_T = "CREATE TRIGGER g ON t"

PAGES = {
    "EXECUTE": f"""
        {ADD} DECLARE @r int, @c int = 1 EXEC @r = p 1, DEFAULT, @c OUTPUT SELECT @r, @c -> 5,4
        {ADD} DECLARE @c int = 1 EXEC p @c = @c, @a = 1 SELECT @c -> 1
        {ADD} EXEC p EXEC p 1, 2, 3, 4 EXEC p 1, @z = 1 -> error 201 | error 8144 | error 8145
        {ADD} EXEC p @a = 1, 2 -> error 119
        CREATE PROC p @a varchar(2) AS SELECT @a GO p word -> wo
        CREATE PROC p AS RETURN NULL GO DECLARE @r int EXEC @r = p SELECT @r -> 0
        CREATE PROC p AS SELECT @@NESTLEVEL GO EXEC p EXEC ('SELECT @@NESTLEVEL') -> 1 | 1
        CREATE PROC p AS BEGIN TRAN GO EXEC p SELECT @@TRANCOUNT -> error 266 | 2
        CREATE PROC p AS EXEC p GO EXEC p -> error 217
        CREATE PROC p @a int OUT AS SET @a = 2; THROW 50000, 'x', 1 GO DECLARE @a int = 1
            BEGIN TRY EXEC p @a OUT END TRY BEGIN CATCH SELECT @a, ERROR_PROCEDURE() END CATCH
            -> 1,p
        DECLARE @a int EXEC sp_executesql N'SET @x = @y', N'@x int OUT, @y int', @a OUT, 3
            SELECT @a -> 3
        EXEC ('CREATE TABLE #c (a int)') SELECT * FROM #c -> error 208
    """,
    "temporary procedures": """
        CREATE PROC #p @a int AS SELECT SUM(v) + @a FROM t GO EXEC #p 1 -> 31
        EXEC #p -> error 2812
        CREATE PROC #p AS SELECT 1 GO ALTER PROC #p AS SELECT 2 GO EXEC #P DROP PROC #p EXEC #p
            -> 2 | error 2812
        CREATE PROC #p AS RETURN GO CREATE PROC #p AS RETURN -> error 2714
        CREATE PROC #p AS RETURN GO SELECT SIGN(OBJECT_ID('tempdb..#p')) ROLLBACK EXEC #p
            -> -1 | error 2812
        CREATE PROC ##p AS RETURN -> error 60200
    """,
    "table-valued functions": f"""
        {ABOVE} SELECT * FROM f(DEFAULT) SELECT COUNT(*) FROM dbo.f(NULL) -> 2 | 0
        {ABOVE} SELECT * FROM f() -> error 313
        {ABOVE} SELECT * FROM f(1, 2) -> error 8144
        {ABOVE} SELECT dbo.f(1) -> error 4121
        {ABOVE} SELECT t.k, a.k FROM t OUTER APPLY f(t.v) a ORDER BY 1 -> 1,2 2,NULL
        {ABOVE} SELECT COUNT(*) FROM f(0) a JOIN f('15') b ON a.k <= b.k -> 2
        {ABOVE} INSERT t SELECT k FROM f(0) SELECT COUNT(*) FROM t -> 4
        {ABOVE} DELETE t WHERE k IN (SELECT k FROM f(15)) SELECT k FROM t -> 1
        {ABOVE} SELECT type FROM sys.objects WHERE name = 'f' -> IF
        {UP_TO} SELECT k, id, n FROM t CROSS APPLY f(k) ORDER BY 1, 2 -> 1,1,1 2,1,2 2,2,1
        {UP_TO} SELECT * FROM f(5) -> error 547
        {UP_TO} INSERT t VALUES (1) SELECT COUNT(*) FROM f(1) SELECT SCOPE_IDENTITY() -> 1 | 3
        {UP_TO} SELECT OBJECTPROPERTY(OBJECT_ID('f', 'TF'), 'IsTableFunction') -> 1
        CREATE FUNCTION f () RETURNS @r TABLE (a int) AS BEGIN DELETE t RETURN END -> error 443
    """,
    "AFTER triggers": f"""
        {ON_T} AFTER UPDATE AS SELECT COUNT(*) FROM inserted GO UPDATE t SET v = 1 WHERE 1 = 0 -> 0
        {ON_T} FOR UPDATE AS IF UPDATE(v) SELECT d.v, i.v FROM deleted d, inserted i
            GO UPDATE t SET v += 1 WHERE k = 1 -> 10,11
        {ON_T} AFTER INSERT AS INSERT t VALUES (0) GO INSERT t VALUES (1)
            SELECT @@ROWCOUNT, SCOPE_IDENTITY(), @@IDENTITY -> 1,3,4
        {ON_T} AFTER UPDATE AS PRINT 1 EXEC ('UPDATE t SET v = 0') GO UPDATE t SET v = 1 -> print 1
        CREATE TABLE c (k int) GO CREATE TRIGGER h ON c AFTER DELETE AS DELETE t
            GO {ON_T} AFTER DELETE AS PRINT @@NESTLEVEL IF @@NESTLEVEL = 1 DELETE c
            GO DELETE t -> print 1 | print 3
        {ON_T} AFTER DELETE AS ROLLBACK PRINT 'on' GO DELETE t PRINT 'not' -> print on | error 3609
        {ON_T} AFTER DELETE AS RAISERROR('x', 16, 1) GO DELETE t SELECT COUNT(*) FROM t
            -> error 50000 | 0
        {ON_T} AFTER DELETE AS PRINT 1 / 0 GO DELETE t GO SELECT @@TRANCOUNT -> error 8134 | 0
        {ON_T} AFTER DELETE AS PRINT 1 GO TRUNCATE TABLE t; DISABLE TRIGGER g ON t DELETE t
            -> nothing
        {ON_T} AFTER DELETE AS PRINT 1 GO DISABLE TRIGGER g ON t
            GO ALTER TRIGGER g ON t AFTER DELETE AS PRINT 2 GO DELETE t -> print 2
    """,
    "INSTEAD OF triggers": f"""
        {ON_T} INSTEAD OF INSERT AS SELECT * FROM inserted GO INSERT t DEFAULT VALUES
            SELECT @@ROWCOUNT, COUNT(*) FROM t -> 0,7 | 1,2
        {ON_T} INSTEAD OF INSERT AS INSERT t SELECT ISNULL(v, -1) FROM inserted
            GO CREATE TRIGGER h ON t AFTER INSERT AS SELECT * FROM inserted
            GO INSERT t VALUES (NULL) SELECT SCOPE_IDENTITY(), @@IDENTITY -> 3,-1 | NULL,3
        {ON_T} INSTEAD OF DELETE AS UPDATE t SET v = 0 WHERE k IN (SELECT k FROM deleted)
            GO DELETE t WHERE k = 2 SELECT v FROM t -> 10 0
        {ON_T} INSTEAD OF UPDATE AS RETURN GO CREATE TRIGGER h ON t AFTER UPDATE AS PRINT 1
            GO DECLARE @o TABLE (v int) UPDATE t SET v = 1 OUTPUT inserted.v INTO @o
            SELECT SUM(v) FROM @o SELECT SUM(v) FROM t -> 2 | 30
        {ON_T} INSTEAD OF UPDATE AS RETURN GO CREATE TRIGGER h ON t INSTEAD OF UPDATE AS RETURN
            -> error 2111
        CREATE TABLE c (k int REFERENCES t ON DELETE CASCADE)
            GO CREATE TRIGGER g ON c INSTEAD OF DELETE AS RETURN -> error 2113
        CREATE TABLE c (k int) GO CREATE TRIGGER g ON c INSTEAD OF DELETE AS RETURN
            GO ALTER TABLE c ADD FOREIGN KEY (k) REFERENCES t ON DELETE CASCADE -> error 1787
        {VIEW} CREATE TRIGGER g ON w INSTEAD OF INSERT AS INSERT t SELECT twice / 2 FROM inserted
            GO INSERT w (twice) VALUES (8) SELECT * FROM w WHERE k = 3 -> 3,8
        {VIEW} CREATE TRIGGER g ON w INSTEAD OF UPDATE, DELETE AS
            SELECT d.twice, i.twice FROM deleted d LEFT JOIN inserted i ON i.k = d.k
            GO UPDATE w SET twice += 1 WHERE k = 1 DELETE w WHERE k = 2 -> 20,21 | 40,NULL
        {VIEW} CREATE TRIGGER g ON w INSTEAD OF DELETE AS RETURN GO UPDATE w SET twice = 1
            -> error 4405
        {VIEW} CREATE TRIGGER g ON w AFTER DELETE AS RETURN -> error 8197
        {VIEW} CREATE TRIGGER g ON w INSTEAD OF DELETE AS RETURN GO DROP VIEW w
            SELECT OBJECT_ID('g') -> NULL
    """,
    "metadata": """
        CREATE TABLE [a-b c] (x int) SELECT OBJECT_NAME(OBJECT_ID('dbo.a-b c')) -> a-b c
        CREATE TABLE [a.b] (x int) SELECT OBJECT_ID('a.b'), OBJECT_NAME(OBJECT_ID('[a.b]'))
            -> NULL,a.b
        SELECT OBJECT_ID('t', 'P'), OBJECT_ID(''), OBJECT_SCHEMA_NAME(OBJECT_ID('"T"', 'U'))
            -> NULL,NULL,dbo
        CREATE TABLE c (a nvarchar(9), b varchar(max), d decimal(7, 2)) SELECT COL_LENGTH('c', 'a'),
            COL_LENGTH('c', 'b'), COL_LENGTH('c', 'd'), COL_LENGTH('c', 'z') -> 18,-1,5,NULL
        DECLARE @t int = OBJECT_ID('t') SELECT COL_NAME(@t, 2), COLUMNPROPERTY(@t, 'k', 'IsIdentity'),
            COLUMNPROPERTY(@t, 'v', 'AllowsNull'), COLUMNPROPERTY(@t, 'v', 'Precision') -> v,1,0,10
        DECLARE @t int = OBJECT_ID('t') SELECT OBJECTPROPERTY(@t, 'IsUserTable'),
            OBJECTPROPERTY(@t, 'TableHasPrimaryKey'), OBJECTPROPERTY(@t, 'IsView') -> 1,1,0
        CREATE TABLE c (a int IDENTITY(5, -2))
            SELECT IDENT_SEED('c'), IDENT_INCR('c'), IDENT_CURRENT('c') -> 5,-2,5
        CREATE PROC p AS RETURN GO SELECT OBJECT_DEFINITION(OBJECT_ID('p'))
            -> CREATE PROC p AS RETURN
        SELECT TYPE_NAME(TYPE_ID('int')), SCHEMA_ID('dbo'), SCHEMA_NAME(4), DB_ID('nowhere')
            -> int,1,sys,NULL
    """,
}

AS_ANN = "EXECUTE AS USER = 'ann'"
JOINED = "CREATE ROLE r ALTER ROLE r ADD MEMBER ann"
ROLES = f"""
    {JOINED} GRANT SELECT ON t TO r {AS_ANN} SELECT COUNT(*) FROM t DELETE t -> 2 | error 229
    {JOINED} CREATE ROLE o EXEC sp_addrolemember 'o', 'r' GRANT SELECT ON SCHEMA::dbo TO o {AS_ANN}
        SELECT IS_MEMBER('o'), IS_MEMBER('public'), IS_MEMBER('none'), COUNT(*) FROM t -> 1,1,NULL,2
    {JOINED} GRANT SELECT ON t TO r ALTER ROLE r DROP MEMBER ann {AS_ANN} SELECT * FROM t
        -> error 229
    {JOINED} GRANT SELECT ON t TO r, ann REVOKE SELECT ON t FROM ann {AS_ANN}
        SELECT HAS_PERMS_BY_NAME('t', 'OBJECT', 'SELECT'), HAS_PERMS_BY_NAME('t', 'OBJECT', 'DELETE')
        -> 1,0
    CREATE ROLE [Control] ALTER ROLE [Control] ADD MEMBER ann {AS_ANN} SELECT * FROM t -> error 229
    {JOINED} DROP ROLE r CREATE ROLE r CREATE ROLE ann -> error 15144 | error 15023 | error 15023
    {JOINED} ALTER ROLE r ADD MEMBER r -> error 15413
    CREATE ROLE r {AS_ANN} ALTER ROLE r ADD MEMBER ann GO SELECT IS_MEMBER('r') -> error 229 | 0
    {JOINED} SELECT USER_NAME(member_principal_id), IS_ROLEMEMBER('r', 'ann')
        FROM sys.database_role_members WHERE role_principal_id = DATABASE_PRINCIPAL_ID('r') -> ann,1
    {JOINED} GRANT UPDATE ON t TO r SELECT permission_name, state_desc, OBJECT_NAME(major_id)
        FROM sys.database_permissions WHERE grantee_principal_id = USER_ID('r') -> UPDATE,GRANT,t
    {JOINED} SELECT type_desc FROM sys.database_principals WHERE name = 'r' -> DATABASE_ROLE
    GRANT INSERT ON t TO ann {AS_ANN} SELECT permission_name FROM fn_my_permissions('t', 'OBJECT')
        MERGE t USING (SELECT 1 a) s ON 1 = 1 WHEN MATCHED THEN DELETE; -> INSERT | error 229
    CREATE PROC #p AS SELECT * FROM t GO {AS_ANN} EXEC #p -> error 229
    {ABOVE} {AS_ANN} SELECT * FROM f(15) GO REVERT GRANT SELECT ON f TO ann {AS_ANN}
        SELECT * FROM f(15) -> error 229 | 2
    {AS_ANN} KILL 1 -> error 229
    {AS_ANN} SELECT USER_NAME() REVERT SELECT USER_NAME() -> ann | dbo
"""


@pytest.mark.parametrize("page", PAGES)
def test_modules_do_what_the_reference_says(module_broker, page):
    assert not (wrong := mismatches(module_broker, PAGES[page], SETUP)), wrong


def test_roles_do_what_the_reference_says(module_broker, outcome):
    assert outcome("CREATE USER ann WITHOUT LOGIN") == []
    assert not (wrong := mismatches(module_broker, ROLES, SETUP)), wrong
