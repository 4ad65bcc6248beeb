"""Statements that read and change rows, by their pages in Microsoft's reference."""

import pytest

from support.statement_tables import mismatches

# The transaction is left open, so that each case is undone.
SETUP = """
    BEGIN TRAN
    CREATE TABLE t (k int PRIMARY KEY, v int DEFAULT 7) INSERT t VALUES (1, 10), (2, 20), (3, 30)
    CREATE TABLE s (k int, v int) INSERT s VALUES (2, 5), (3, NULL), (4, 6)
"""
MERGE, ALL = "MERGE t USING s ON t.k = s.k WHEN", "SELECT * FROM t ORDER BY k"
ADD = "NOT MATCHED THEN INSERT VALUES (s.k, s.v)"
NUMBERED = "CREATE TABLE n (id int IDENTITY(10, 5), v int)"

PAGES = {
    "MERGE": f"""
        {MERGE} MATCHED THEN UPDATE SET v = s.v WHEN {ADD} WHEN NOT MATCHED BY SOURCE THEN DELETE;
            SELECT @@ROWCOUNT {ALL} -> 4 | 2,5 3,NULL 4,6
        {MERGE} MATCHED AND s.v > 0 THEN DELETE WHEN MATCHED THEN UPDATE SET v = DEFAULT; {ALL}
            -> 1,10 3,7
        {MERGE} NOT MATCHED THEN INSERT (k, v) VALUES (k, v); {ALL} -> 1,10 2,20 3,30 4,6
        {MERGE} NOT MATCHED AND v = 6 THEN INSERT (k) VALUES (k); {ALL} -> 1,10 2,20 3,30 4,7
        {MERGE} NOT MATCHED THEN INSERT VALUES (s.k, t.v); -> error 4104
        {MERGE} MATCHED THEN UPDATE SET t.v += s.v; {ALL} -> 1,10 2,25 3,NULL
        {MERGE} MATCHED THEN UPDATE SET t.v = t.k, t.k = t.v; {ALL} -> 1,10 20,2 30,3
        {MERGE} NOT MATCHED BY SOURCE AND v = 10 THEN UPDATE SET v = -v; {ALL} -> 1,-10 2,20 3,30
        {MERGE} NOT MATCHED BY SOURCE THEN UPDATE SET v = s.v; -> error 4104
        INSERT s VALUES (2, 9) {MERGE} MATCHED THEN UPDATE SET v = 0; {ALL}
            -> error 8672 | 1,10 2,20 3,30
        INSERT s VALUES (2, 9) {MERGE} MATCHED THEN DELETE; SELECT @@ROWCOUNT -> 2
        INSERT s VALUES (4, 9) {MERGE} MATCHED THEN DELETE WHEN {ADD}; {ALL}
            -> error 2627 | 1,10 2,20 3,30
        {MERGE} MATCHED THEN DELETE -> error 10713
        {MERGE} MATCHED THEN DELETE WHEN MATCHED THEN UPDATE SET v = 1; -> error 5324
        {MERGE} MATCHED AND 1 = 1 THEN DELETE WHEN MATCHED THEN DELETE; -> error 10714
        {MERGE} MATCHED THEN INSERT VALUES (1, 1); -> error 10711
        {MERGE} {ADD} WHEN NOT MATCHED BY SOURCE THEN DELETE
            OUTPUT $action, deleted.k, inserted.k, s.v; -> INSERT,NULL,4,6 DELETE,1,NULL,NULL
        MERGE TOP (1) t USING s ON t.k = s.k WHEN MATCHED THEN DELETE; SELECT @@ROWCOUNT -> 1
        MERGE t USING (SELECT * FROM s WHERE 1 = 0) e ON t.k = e.k
            WHEN NOT MATCHED BY SOURCE THEN DELETE; {ALL} -> empty
        MERGE t WITH (HOLDLOCK) AS a USING (VALUES (9, '1')) b (k, v) ON a.k = b.k
            WHEN NOT MATCHED THEN INSERT VALUES (b.k, b.v) OUTPUT inserted.*; -> 9,1
        WITH c AS (SELECT MAX(k) k FROM s) MERGE t USING c ON 1 = 0
            WHEN NOT MATCHED THEN INSERT (k) VALUES (c.k) OUTPUT inserted.v; -> 7
        MERGE t USING t AS o ON t.k = o.k + 1 WHEN MATCHED THEN UPDATE SET v = o.v; {ALL}
            -> 1,10 2,10 3,20
        {NUMBERED} MERGE n USING s ON 1 = 0 WHEN NOT MATCHED THEN INSERT DEFAULT VALUES;
            SELECT SCOPE_IDENTITY() -> 20
        DECLARE @m TABLE (k int) MERGE @m m USING s ON m.k = s.k
            WHEN NOT MATCHED THEN INSERT VALUES (s.k); SELECT SUM(k) FROM @m -> 9
        CREATE TRIGGER g ON t AFTER INSERT, UPDATE, DELETE AS
            SELECT @@ROWCOUNT, (SELECT COUNT(*) FROM inserted), (SELECT COUNT(*) FROM deleted)
            GO {MERGE} MATCHED THEN DELETE WHEN {ADD}; -> 3,1,0 | 3,0,2
    """,
    "INSERT": """
        INSERT t VALUES (4, DEFAULT), (5, NULL) SELECT v FROM t WHERE k > 3 ORDER BY k -> 7 NULL
        INSERT t VALUES (4, 1), (1, 1) SELECT COUNT(*) FROM t -> error 2627 | 3
        INSERT t (v) VALUES (1) -> error 515
        INSERT t VALUES (4) -> error 213
        INSERT TOP (2) s SELECT * FROM t SELECT @@ROWCOUNT -> 2
        INSERT t SELECT k + 3, v FROM t SELECT COUNT(*) FROM t -> 6
        INSERT s EXEC ('SELECT 8, 8 SELECT 9, 9') SELECT @@ROWCOUNT -> 2
        CREATE TABLE c (a varchar(2)) INSERT c VALUES ('ab  ') INSERT c VALUES ('abc')
            SELECT DATALENGTH(a) FROM c -> error 2628 | 2
        CREATE TABLE c (a varchar(9)) INSERT c VALUES ('01'), (2) SELECT a FROM c -> 1 2
        CREATE TABLE c (a varchar(9)) INSERT c VALUES (1), (2.5) SELECT a FROM c -> 1.0 2.5
        CREATE TABLE c (a varchar(9)) INSERT c VALUES ('a'), (2) -> error 245
    """,
    "UPDATE and DELETE": f"""
        UPDATE t SET k = k + 1 {ALL} -> 2,10 3,20 4,30
        UPDATE t SET v = s.v FROM s WHERE s.k = t.k {ALL} -> 1,10 2,5 3,NULL
        UPDATE a SET v = b.v FROM t a LEFT JOIN s b ON a.k = b.k {ALL} -> 1,NULL 2,5 3,NULL
        DECLARE @a int, @b int UPDATE t SET @a = v = v + 1, @b = v WHERE k = 1 SELECT @a, @b
            -> 11,10
        UPDATE t SET v = (SELECT SUM(v) FROM t) SELECT DISTINCT v FROM t -> 60
        UPDATE TOP (50) PERCENT t SET v = 0 -> error 60200
        UPDATE t SET v = 60 / (3 - k) {ALL} -> error 8134 | 1,10 2,20 3,30
        WITH c AS (SELECT TOP (1) * FROM t ORDER BY k DESC) DELETE c {ALL} -> 1,10 2,20
        DELETE t FROM t JOIN s ON s.k >= t.k SELECT @@ROWCOUNT -> 3
        DELETE TOP (0) t SELECT @@ROWCOUNT -> 0
    """,
    "OUTPUT": """
        UPDATE t SET v += 1 OUTPUT deleted.v, inserted.v WHERE k = 1 -> 10,11
        DELETE t OUTPUT deleted.k, s.v FROM t JOIN s ON s.k = t.k WHERE t.k = 2 -> 2,5
        DELETE t OUTPUT inserted.k -> error 4104
        DECLARE @a int = 1 UPDATE t SET @a = v, v = 0 OUTPUT @a WHERE k = 2 SELECT @a -> 1 | 20
        DELETE t OUTPUT deleted.* INTO s OUTPUT deleted.k WHERE k = 1 SELECT COUNT(*) FROM s
            -> 1 | 4
        CREATE TABLE c (a int, b AS a * 2) INSERT c OUTPUT inserted.b VALUES (4) -> 8
    """,
    "IDENTITY": f"""
        {NUMBERED} INSERT n VALUES (1), (2) SELECT @@IDENTITY, IDENT_CURRENT('n') -> 15,15
        {NUMBERED} SAVE TRAN a INSERT n VALUES (1) ROLLBACK TRAN a
            INSERT n OUTPUT inserted.id VALUES (1) -> 15
        {NUMBERED} INSERT n VALUES (1) TRUNCATE TABLE n INSERT n OUTPUT inserted.id VALUES (1) -> 10
        {NUMBERED} INSERT n (id) VALUES (1) -> error 544
        {NUMBERED} SET IDENTITY_INSERT n ON INSERT n (id) VALUES (99) SET IDENTITY_INSERT n OFF
            INSERT n OUTPUT inserted.id VALUES (1) -> 104
        {NUMBERED} SET IDENTITY_INSERT n ON INSERT n (v) VALUES (1) -> error 545
        {NUMBERED} SET IDENTITY_INSERT n ON DECLARE @i int INSERT n (id) VALUES (@i) -> error 515
        {NUMBERED} CREATE TABLE m (id int IDENTITY) SET IDENTITY_INSERT n ON
            SET IDENTITY_INSERT m ON -> error 8107
        {NUMBERED} CREATE TABLE m (id int IDENTITY) SET IDENTITY_INSERT n ON
            SET IDENTITY_INSERT m OFF INSERT n (id) VALUES (1) -> nothing
        {NUMBERED} EXEC ('SET IDENTITY_INSERT n ON') INSERT n (id) VALUES (1) -> error 544
        {NUMBERED} SET IDENTITY_INSERT n ON DROP TABLE n GO {NUMBERED} INSERT n VALUES (1) -> nothing
        SET IDENTITY_INSERT t ON -> error 8106
        {NUMBERED} INSERT n VALUES (1) INSERT s VALUES (1, 1) SELECT @@IDENTITY -> NULL
        {NUMBERED} GO CREATE TRIGGER g ON n AFTER INSERT AS INSERT s VALUES (1, 1)
            GO INSERT n VALUES (1) SELECT @@IDENTITY -> 10
        {NUMBERED} EXEC ('INSERT n VALUES (1)') SELECT @@IDENTITY, SCOPE_IDENTITY() -> 10,NULL
        CREATE TABLE n (id tinyint IDENTITY(255, 1), v int) INSERT n VALUES (1), (2) -> error 8115
    """,
    "constraints": """
        CREATE TABLE c (a int UNIQUE) INSERT c VALUES (NULL), (NULL) -> error 2627
        CREATE UNIQUE INDEX i ON s (v) WHERE v IS NOT NULL INSERT s VALUES (1, NULL)
            INSERT s VALUES (1, 5) -> error 2601
        ALTER TABLE s ADD CHECK (v > 0) INSERT s VALUES (1, NULL) UPDATE s SET v = 0 -> error 547
        ALTER TABLE s ADD FOREIGN KEY (k) REFERENCES t -> error 547
        ALTER TABLE s WITH NOCHECK ADD FOREIGN KEY (k) REFERENCES t ON UPDATE CASCADE
            ON DELETE SET NULL UPDATE t SET k = 5 - k DELETE t WHERE k = 2
            SELECT k FROM s ORDER BY k -> NULL 3 4
        CREATE TABLE c (k int REFERENCES t) TRUNCATE TABLE t DROP TABLE t -> error 4712 | error 3726
        ALTER TABLE t ADD a int DEFAULT 1, b int NOT NULL DEFAULT 2, c int DEFAULT 3 WITH VALUES
            GO SELECT DISTINCT a, b, c FROM t -> NULL,2,3
    """,
    "collations": """
        CREATE TABLE c (a varchar(5) COLLATE Latin1_General_CS_AS PRIMARY KEY)
            INSERT c VALUES ('B'), ('a'), ('A'), ('b') SELECT a FROM c ORDER BY a
            SELECT a FROM c WHERE a = 'b' SELECT a FROM c WHERE a LIKE 'A%' -> a A b B | b | A
        CREATE TABLE c (a varchar(5) COLLATE Latin1_General_BIN2) INSERT c VALUES ('a'), ('B'), ('b')
            SELECT MIN(a), COUNT(DISTINCT a) FROM c SELECT COUNT(*) FROM c GROUP BY a -> B,3 | 1 1 1
        CREATE TABLE c (a nvarchar(5) COLLATE Latin1_General_CI_AI) CREATE UNIQUE INDEX i ON c (a)
            INSERT c VALUES (N'é') INSERT c VALUES ('E') -> error 2601
        DECLARE @c TABLE (a varchar(5) COLLATE Latin1_General_CS_AS UNIQUE)
            INSERT @c VALUES ('a'), ('A') INSERT @c VALUES ('a ') -> error 2627
        CREATE TABLE c (a char(1) COLLATE Latin1_General_CS_AS PRIMARY KEY) INSERT c VALUES ('a')
            CREATE TABLE d (a char(1) COLLATE Latin1_General_CS_AS REFERENCES c)
            INSERT d VALUES ('A') -> error 547
        CREATE TABLE c (a char(1) COLLATE Latin1_General_CS_AS CHECK (a = 'x'))
            INSERT c VALUES ('X') -> error 547
        SELECT 'a' COLLATE Latin1_General_CS_AS a INTO c SELECT COUNT(*) FROM c WHERE a = 'A' -> 0
        CREATE TABLE c (a char(1) COLLATE Latin1_General_CS_AS) INSERT c VALUES ('a'), ('A')
            ALTER TABLE c ALTER COLUMN a char(2) GO SELECT COUNT(*) FROM c WHERE a = 'a' -> 2
    """,
    "SELECT": """
        SELECT v FROM s ORDER BY v -> NULL 5 6
        SELECT -k AS k FROM t ORDER BY k -> -3 -2 -1
        SELECT -k AS k FROM t ORDER BY k + 0 -> -1 -2 -3
        SELECT TOP (34) PERCENT k FROM t ORDER BY 1 DESC -> 3 2
        SELECT TOP (1) WITH TIES k / 2 FROM t ORDER BY k / 2 DESC -> 1 1
        SELECT k FROM t ORDER BY k OFFSET 1 ROW FETCH NEXT 1 ROW ONLY -> 2
        SELECT k FROM t WHERE v NOT IN (SELECT v FROM s) -> empty
        SELECT 1 UNION SELECT 2 INTERSECT SELECT 3 -> 1
        SELECT v FROM s EXCEPT SELECT NULL ORDER BY 1 -> 5 6
        SELECT k, v FROM t GROUP BY k -> error 8120
        SELECT (SELECT k FROM t) -> error 512
        DECLARE @a int = 1 SELECT @a = k FROM t WHERE k = 9 SELECT @a
            SET @a = (SELECT k FROM t WHERE k = 9) SELECT @a -> 1 | NULL
        WITH c AS (SELECT 1 n UNION ALL SELECT n + 1 FROM c) SELECT MAX(n) FROM c -> error 530
    """,
    "SET ROWCOUNT": f"""
        SET ROWCOUNT 2 SELECT TOP (3) k FROM t ORDER BY k DESC SELECT COUNT(*) FROM t -> 3 2 | 3
        DECLARE @n int = 1 SET ROWCOUNT @n UPDATE t SET v = 0 DELETE s SET ROWCOUNT 0
            SELECT COUNT(*) FROM t WHERE v = 0 SELECT COUNT(*) FROM s -> 1 | 2
        SET ROWCOUNT 1 INSERT s VALUES (1, 1), (2, 2) SELECT @@ROWCOUNT -> 1
        SET ROWCOUNT 2 SELECT * INTO c FROM t SELECT @@ROWCOUNT -> 2
        SET ROWCOUNT 1 {MERGE} MATCHED THEN DELETE; SELECT @@ROWCOUNT -> 1
        SET ROWCOUNT 2 DECLARE @k int SELECT @k = k FROM t ORDER BY k SELECT @k -> 2
        EXEC ('SET ROWCOUNT 1') SELECT k FROM t -> 1 2 3
        SET ROWCOUNT 1 DECLARE c CURSOR STATIC FOR SELECT k FROM t OPEN c FETCH c FETCH c
            -> 1 | empty
        SET ROWCOUNT 1 DECLARE c CURSOR DYNAMIC FOR SELECT k FROM t OPEN c FETCH c FETCH c -> 1 | 2
        SET ROWCOUNT -1 -> error 507
    """,
    "SET FMTONLY and NOEXEC": f"""
        SET FMTONLY ON {ALL} DELETE t SET FMTONLY OFF SELECT COUNT(*) FROM t -> empty | 3
        CREATE PROC p AS IF 1 = 0 SELECT 1 ELSE SELECT 2 GO SET FMTONLY ON EXEC p -> empty | empty
        SET NOEXEC ON GO DELETE t PRINT 1 GO SET NOEXEC OFF GO SELECT COUNT(*) FROM t -> 3
        SET NOEXEC ON GO SELEC 1, -> error 102
        SET NOEXEC ON GO CREATE TABLE c (a int) GO SELECT a FROM c -> nothing
        IF 1 = 1 SET NOEXEC ON GO CREATE PROC p AS RETURN GO SET NOEXEC OFF SELECT OBJECT_ID('p')
            -> NULL
    """,
    "cursors": """
        DECLARE c SCROLL CURSOR FOR SELECT k FROM t ORDER BY k OPEN c FETCH LAST FROM c
            FETCH RELATIVE -2 FROM c FETCH PRIOR FROM c FETCH ABSOLUTE -2 FROM c
            -> 3 | 1 | empty | 2
        DECLARE @k int = 2 DECLARE c CURSOR FOR SELECT k FROM t WHERE k = @k SET @k = 3
            OPEN c FETCH c INTO @k FETCH c INTO @k SELECT @k, @@FETCH_STATUS -> 2,-1
        DECLARE c CURSOR FOR SELECT k FROM t FETCH c OPEN c OPEN c FETCH FIRST FROM c
            -> error 16917 | error 16905 | error 16911
        EXEC ('DECLARE c CURSOR LOCAL FOR SELECT 1') OPEN c -> error 16916
        DECLARE c CURSOR GLOBAL FOR SELECT 1 DECLARE c CURSOR LOCAL FOR SELECT 2
            OPEN c OPEN GLOBAL c FETCH c FETCH GLOBAL c -> 2 | 1
        DECLARE @c CURSOR DECLARE c CURSOR FOR SELECT k FROM t SET @c = c OPEN c DEALLOCATE c
            FETCH @c -> 1
        SET CURSOR_CLOSE_ON_COMMIT ON DECLARE c CURSOR FOR SELECT k FROM t OPEN c ROLLBACK FETCH c
            -> error 16917
    """,
}


@pytest.mark.parametrize("page", PAGES)
def test_statements_do_what_the_reference_says(module_broker, page):
    assert not (wrong := mismatches(module_broker, PAGES[page], SETUP)), wrong
