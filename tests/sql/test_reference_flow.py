"""Errors, transactions and a session's options, by their pages in Microsoft's reference."""

import pytest

from support.statement_tables import mismatches

SETUP = "CREATE TABLE #t (k int PRIMARY KEY)"
TRY, CATCH, COUNT = "BEGIN TRY", "END TRY BEGIN CATCH", "SELECT @@TRANCOUNT"
SAID = f"{CATCH} SELECT ERROR_MESSAGE() END CATCH"
IMPLICIT = "SET IMPLICIT_TRANSACTIONS ON"
LOCK, UNLOCK = "EXEC @r = sp_getapplock 'a',", "EXEC @r = sp_releaseapplock 'a'"
MODE = "SELECT APPLOCK_MODE('public', 'a', 'Transaction')"
TIMER = "[http://schemas.microsoft.com/SQL/ServiceBroker/DialogTimer]"

PAGES = {
    "RAISERROR": f"""
        RAISERROR('[%*.*s|%04d|%#x|%+d]', 0, 1, 3, 2, 'abc', 7, 255, 1) -> print [ ab|0007|0xff|+1]
        RAISERROR('%s %d 5%%', 10, 1, NULL) SELECT @@ERROR -> print (null) (null) 5% | 0
        RAISERROR('a', 1, 1) WITH SETERROR SELECT @@ERROR -> print a | 50000
        RAISERROR('%d', 16, 1, 'a') -> error 2786
        SET XACT_ABORT ON BEGIN TRAN RAISERROR('a', 16, 1) {COUNT} -> error 50000 | 1
        DECLARE @m varchar(3000) = REPLICATE('a', 3000) {TRY} RAISERROR(@m, 11, -4) {CATCH}
            SELECT LEN(ERROR_MESSAGE()), RIGHT(ERROR_MESSAGE(), 4), ERROR_STATE() END CATCH
            -> 2047,a...,1
        RAISERROR('a', 19, 1) -> error 2754
        {TRY} RAISERROR('a', 19, 1) WITH LOG {SAID} -> a
        {TRY} RAISERROR('a', 20, 1) WITH LOG {SAID} PRINT 1 -> error 50000
    """,
    "THROW": f"""
        {TRY} THROW 50001, '9%% of 5%%%%', 1 {SAID} -> 9% of 5%%
        THROW 49999, 'a', 1 -> error 35100
        BEGIN TRAN; THROW 50001, 'a', 1 PRINT 1 GO {COUNT} -> error 50001 | 1
        SET XACT_ABORT ON BEGIN TRAN; THROW 50001, 'a', 1 GO {COUNT} -> error 50001 | 0
        {TRY} PRINT 1 / 0 {CATCH} THROW END CATCH PRINT 1 -> error 8134
        THROW -> error 10704
    """,
    "TRY...CATCH": f"""
        {TRY} PRINT 1 / 0 {CATCH} SELECT @@ERROR {TRY} THROW 50001, 'a', 1 {CATCH} END CATCH
            SELECT ERROR_NUMBER() END CATCH SELECT ERROR_NUMBER() -> 8134 | 8134 | NULL
        {TRY} SELECT * FROM missing {SAID} -> error 208
        {TRY} EXEC ('SELECT * FROM missing') {CATCH} SELECT ERROR_NUMBER() END CATCH -> 208
        SET XACT_ABORT ON BEGIN TRAN {TRY} PRINT 1 / 0 {CATCH} SELECT XACT_STATE()
            INSERT #t VALUES (1) END CATCH -> -1 | error 3930
        BEGIN TRAN {TRY} PRINT CAST('a' AS int) {CATCH} END CATCH GO {COUNT} -> error 3998 | 0
        {TRY} GOTO done {CATCH} END CATCH done: PRINT 1 / 0 PRINT 2 -> error 8134 | print 2
    """,
    "PRINT and flow": """
        PRINT NULL PRINT 1.50 PRINT 0x0A -> print | print 1.50 | print 0x0A
        PRINT CAST('20240229 23:05' AS datetime) -> print Feb 29 2024 11:05PM
        DECLARE @i int = 0 WHILE @i < 2 BEGIN DECLARE @n int SET @n = ISNULL(@n, 0) + 1 SET @i += 1
            END SELECT @n -> 2
        IF NULL = NULL PRINT 1 ELSE PRINT 2 -> print 2
        INSERT #t VALUES (1), (2) DECLARE @n int SELECT @@ROWCOUNT -> 2
        INSERT #t VALUES (1), (2) IF 1 = 1 SELECT @@ROWCOUNT -> 0
    """,
    "transactions": f"""
        BEGIN TRAN a BEGIN TRAN b COMMIT TRAN a {COUNT} ROLLBACK TRAN b ROLLBACK TRAN a {COUNT}
            -> 1 | error 6401 | 0
        BEGIN TRAN a ROLLBACK TRAN A -> error 6401
        COMMIT ROLLBACK SAVE TRAN a -> error 3902 | error 3903 | error 628
        BEGIN TRAN SAVE TRAN a INSERT #t VALUES (1) SAVE TRAN a INSERT #t VALUES (2)
            ROLLBACK TRAN a SELECT k, @@TRANCOUNT FROM #t -> 1,1
        DECLARE @t TABLE (k int) BEGIN TRAN INSERT @t VALUES (1) INSERT #t VALUES (1) ROLLBACK
            SELECT * FROM @t SELECT * FROM #t -> 1 | empty
    """,
    "SET IMPLICIT_TRANSACTIONS": f"""
        {IMPLICIT} SELECT GETDATE() WHERE 1 = 0 {COUNT}, @@OPTIONS & 2 -> empty | 0,2
        {IMPLICIT} SELECT * FROM #t {COUNT} COMMIT {COUNT} -> empty | 1 | 0
        {IMPLICIT} BEGIN TRAN {COUNT} -> 2
        {IMPLICIT} INSERT #t VALUES (1) BEGIN TRAN {COUNT} ROLLBACK SELECT * FROM #t -> 2 | empty
        {IMPLICIT} IF EXISTS (SELECT * FROM #t) PRINT 1 {COUNT} -> 1
        {IMPLICIT} TRUNCATE TABLE #t SET IMPLICIT_TRANSACTIONS OFF {COUNT} -> 1
        {IMPLICIT} EXEC ('DELETE #t') {COUNT} -> 1
        {IMPLICIT} DECLARE c CURSOR FOR SELECT * FROM #t {COUNT} OPEN c {COUNT} -> 0 | 1
        SET ANSI_DEFAULTS ON DROP TABLE #t {COUNT} -> 1
    """,
    "SET TEXTSIZE": """
        SET TEXTSIZE 4 SELECT CAST('abcdef' AS varchar(max)), CAST('abcdef' AS nvarchar(max)),
            'abcdef', @@TEXTSIZE -> abcd,ab,abcdef,4
        SET TEXTSIZE 4 DECLARE @a varchar(max) SELECT @a = 'abcdef' SELECT LEN(@a) -> 6
        SET TEXTSIZE 4 SELECT CAST('<abc>d</abc>' AS xml) -> <abc>d</abc>
        SET TEXTSIZE 4 DECLARE @t TABLE (a varchar(max))
            INSERT @t SELECT CAST('abcdef' AS varchar(max)) SELECT LEN(a) FROM @t -> 6
        SET TEXTSIZE 0 SELECT @@TEXTSIZE -> 4096
    """,
    "SET QUOTED_IDENTIFIER": """
        SET QUOTED_IDENTIFIER OFF SELECT "it's", "a""b" -> it's,a"b
        SET QUOTED_IDENTIFIER OFF GO SELECT "k" SET QUOTED_IDENTIFIER ON SELECT "k" FROM #t
            -> k | empty
        SET QUOTED_IDENTIFIER OFF GO CREATE PROC #p AS SELECT "k" GO SET QUOTED_IDENTIFIER ON
            GO EXEC #p -> k
        SET QUOTED_IDENTIFIER OFF EXEC ('SELECT "k"') -> k
        EXEC ('SET QUOTED_IDENTIFIER OFF') SELECT @@OPTIONS & 256 -> 256
        CREATE PROC #p AS SET QUOTED_IDENTIFIER OFF SELECT "k" FROM (SELECT 1 k) a GO EXEC #p -> 1
    """,
    "sp_getapplock": f"""
        DECLARE @r int BEGIN TRAN {LOCK} 'Shared' {LOCK} 'exclusive' {UNLOCK} {MODE} {UNLOCK} {MODE}
            -> Exclusive | NoLock
        DECLARE @r int BEGIN TRAN {LOCK} 'Shared' {LOCK} 'IntentExclusive' {MODE}
            -> SharedIntentExclusive
        DECLARE @r int BEGIN TRAN {LOCK} 'Update' COMMIT BEGIN TRAN {MODE} -> NoLock
        DECLARE @r int BEGIN TRAN {LOCK} 'Update', 'Session' ROLLBACK
            SELECT APPLOCK_MODE('public', 'a', 'Session'), APPLOCK_MODE('public', 'A', 'Session'),
            APPLOCK_MODE('dbo', 'a', 'Session') -> Update,NoLock,NoLock
        DECLARE @r int BEGIN TRAN {UNLOCK} SELECT @r -> error 1223 | -999
        SET LOCK_TIMEOUT 5 EXEC ('SET LOCK_TIMEOUT 9') SELECT @@LOCK_TIMEOUT -> 5
    """,
    "KILL": """
        KILL 30000 -> error 6106
        DECLARE @s varchar(20) = CONCAT('KILL ', @@SPID) EXEC (@s) -> error 6104
    """,
    "the broker": f"""
        CREATE CONTRACT alarm ({TIMER} SENT BY INITIATOR) CREATE QUEUE q
            CREATE SERVICE a ON QUEUE q (alarm, [DEFAULT]) DECLARE @h uniqueidentifier
            BEGIN DIALOG @h FROM SERVICE a TO SERVICE 'a' ON CONTRACT alarm
            BEGIN CONVERSATION TIMER (@h) TIMEOUT = 60 SEND ON CONVERSATION @h -> error 8431
        DECLARE @h uniqueidentifier BEGIN DIALOG @h FROM SERVICE a TO SERVICE 'a';
            SEND ON CONVERSATION @h MESSAGE TYPE odd; SEND ON CONVERSATION @h;
            RECEIVE message_type_name FROM q -> notice | odd DEFAULT
        DECLARE @g uniqueidentifier = NEWID(); RECEIVE status FROM q
            WHERE conversation_group_id = @g -> empty | notice
    """,
}


@pytest.mark.parametrize("page", PAGES)
def test_statements_do_what_the_reference_says(module_broker, page):
    assert not (wrong := mismatches(module_broker, PAGES[page], SETUP)), wrong
