"""The xml type, its methods and FOR XML, by the pages of Microsoft's reference."""

import pytest

from brokerd.sql.values import jobs

SHOP = (
    '<shop id="7"><item n="2" on="2024-03-09">tea</item><item n="10" on="2023-12-31">Jam</item>'
    "<note>a<b>c</b>d</note><!--x--></shop>"
)
TRAY = '<tray k="1"><cup>a</cup>b<jug/></tray>'
XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
REFUSED = ("error", 60200)


def error(number):
    return "error", number


def literal(text):
    return "N'" + text.replace("'", "''") + "'"


def query(path, doc=SHOP, given=""):
    return f"DECLARE @x XML = {literal(doc)}{given} SELECT @x.query({literal(path)})"


def value(path, kind="nvarchar(99)", doc=SHOP, given=""):
    return f"DECLARE @x XML = {literal(doc)}{given} SELECT @x.value({literal(path)}, '{kind}')"


def exist(path, doc=SHOP, given=""):
    return f"DECLARE @x XML = {literal(doc)}{given} SELECT @x.exist({literal(path)})"


def nodes(path, columns, doc=SHOP):
    return f"DECLARE @x XML = {literal(doc)} SELECT {columns} FROM @x.nodes({literal(path)}) t(c)"


def modify(change, doc=TRAY, given=""):
    return f"DECLARE @x XML = {literal(doc)}{given} SET @x.modify({literal(change)}) SELECT @x"


def parsed(text, style=0):
    return f"SELECT CONVERT(XML, {literal(text)}, {style})"


def variable(declaration, path='sql:variable("@v")', kind="varchar(99)"):
    return value(path, kind, given=f", @v {declaration}")


PAGES = {
    "xml": {
        parsed("<a> <b></b> </a>x<c/>"): "<a><b/></a>x<c/>",
        parsed('<?xml version="1.0"?><a b = \'"\'/>'): '<a b="&quot;"/>',
        parsed("<a><![CDATA[1<2]]></a>"): "<a>1&lt;2</a>",
        parsed(""): "",
        parsed("<a>  </a>", 1): "<a> &#x20;</a>",
        parsed("<a> &#32;</a><b> </b>"): "<a> &#x20;</a><b/>",
        parsed('<a xml:space="preserve"><b> </b><c xml:space="default"> </c></a>'): (
            '<a xml:space="preserve"><b>&#x20;</b><c xml:space="default"/></a>'
        ),
        parsed('<a b="&#9;&#10;">x&#13;</a>'): '<a b="&#x09;&#x0A;">x&#x0D;</a>',
        parsed("<!--&#13;> <--><a/>"): "<!--&#13;> <--><a/>",
        parsed("<a>"): error(9400),
        parsed("<a"): error(9400),
        parsed("<a><b></a>"): error(9436),
        parsed('<a b="1" b="2"/>'): error(9437),
        parsed("<p:a/>"): error(9459),
        parsed("<a>&nbsp;</a>"): error(9448),
        parsed("<a>x & y</a>"): error(9421),
        parsed("<a>x&y</a>"): error(9411),
        parsed("<a>&#1;</a>"): error(9420),
        parsed("<a b=1/>"): error(9413),
        parsed('<a b="<"/>'): error(9415),
        parsed("<a>1 < 2</a>"): error(9455),
        parsed("<a>" * 128 + "</a>" * 128): "<a>" * 127 + "<a/>" + "</a>" * 127,
        parsed("<a>" * 129 + "</a>" * 129): error(6335),
    },
    "value": {
        value("(/shop/@id)[1]", "int"): 7,
        value("/shop[1]/item[last()]/@n", "decimal(4, 1)"): "10.0",
        value("(//note)[1]"): "acd",
        value("(//note/text())[2]"): "d",
        value("(//none)[1]"): None,
        value("(//item)[1]", "char(2)"): "te",
        value("(//item)[1]", "int"): error(245),
        value("//item"): error(2389),
        value("(/a)[1]", "int", "<a/>"): 0,
        value("(/a)[1]", "bit", "<a>true</a>"): True,
        value("(/a)[1]", "varbinary(2)", "<a>AQID</a>"): b"\1\2",
        value("(/a)[1]", "varbinary(9)", "<a>A*Q==</a>"): error(8114),
        value("1 = 1", "int"): 1,
        value("1", "sql_variant"): error(9500),
        value("1", "xml"): error(9500),
        value("<a/>"): error(2373),
        value(" "): error(6306),
        value("(/p:a)[1]"): error(2229),
        value("(/a"): error(2209),
        "DECLARE @x XML = '<a>2024-03-09+02:00</a>' SELECT DAY(@x.value('.', 'date'))": 9,
        "DECLARE @x XML = '2024-03-09T10:00:00+02:00' SELECT DATEPART(hour, "
        "@x.value('.', 'datetime2')), DATEPART(hour, @x.value('.', 'datetimeoffset'))": [(8, 10)],
        value(".", "datetime2", "0001-01-01T00:00:00+02:00"): error(242),
        "DECLARE @x XML SELECT @x.value('1', 'int')": None,
    },
    "exist": {
        exist("/shop/item[@n = 10]"): True,
        exist("/shop/item[@n = 11]"): False,
        exist("false()"): True,
        exist("()"): False,
        exist("//item[. = 'jam']"): False,
        exist('//item[(@on cast as xs:date?) eq xs:date("2024-03-09")]'): True,
        exist('//item[xs:date(@on) > xs:date("2024-03-09")]'): False,
        exist("/shop[not(owner)]"): True,
        exist('/a[. = sql:variable("@v")]', f"<a>{2**62}</a>", f", @v BIGINT = {2**62 + 1}"): False,
        exist('/a[. = sql:variable("@v")]', "<a>true</a>", ", @v BIT = 1"): True,
        exist('/a[. = sql:variable("@v")]', "<a/>", ", @v INT"): False,
        "DECLARE @x XML SELECT @x.exist('/a')": None,
    },
    "query": {
        query("//b"): "<b>c</b>",
        query("/shop/note/node()"): "a<b>c</b>d",
        query("//text()"): "teaJamacd",
        query("//comment()"): "<!--x-->",
        query("/"): SHOP,
        query("/none"): "",
        query("data(//@n)"): "2 10",
        query("(1, 'a<', 2.50)"): "1 a&lt; 2.5",
        query("(//b, //b)"): "<b>c</b><b>c</b>",
        query("//@n"): error(2396),
        query("(1, //b)"): error(2210),
        query("//b/.. (: a (: nested :) comment :)"): "<note>a<b>c</b>d</note>",
        query("data(//a/b)", "<a><a><b>1</b></a><b>2</b></a>"): "1 2",
        query("data(//b[1])", "<a><c><b>1</b><b>x</b></c><b>2</b></a>"): "1 2",
        query("count(//item/..)"): "1",
        query("data(/child::shop/descendant::b/parent::note/self::*)"): "acd",
        query("data(/shop/item[position() > 1][1]/@*)"): "10 2023-12-31",
        query("//processing-instruction('p')", "<?p 1?><?q 2?>"): "<?p 1?>",
        query("/*:a/b", '<p:a xmlns:p="u"><b/></p:a>'): "<b/>",
        query("/a", '<a xmlns="u"/>'): "",
        query('declare default element namespace "u"; /a/b', '<a xmlns="u"><b/></a>'): (
            '<b xmlns="u"/>'
        ),
        query("/if/for/text", "<if><for><text/></for></if>"): "<text/>",
        query("//b | //note"): error(9335),
        query("//b/ancestor::*"): error(9335),
        query("//item['a']"): error(2203),
        query("if (1) then 2 else 3"): error(2204),
        query("position()"): error(2371),
        query("$a"): error(2227),
        query("for $i in //item return $i"): REFUSED,
        query("some $i in //item satisfies $i = 1"): REFUSED,
        query("1 instance of xs:int"): REFUSED,
        query("(" * 500 + "1" + ")" * 500): error(191),
        query("<a>" * 500 + "</a>" * 500): error(191),
        query("1" + " + 1" * 3000): error(191),
    },
    "nodes": {
        nodes("//item", "c.value('@n', 'int'), c.value('../@id', 'int')"): [(2, 7), (10, 7)],
        nodes("//item", "c.value('count(/shop/item)', 'int')"): [(2,), (2,)],
        nodes("//b", "c.query('..')"): "<note>a<b>c</b>d</note>",
        nodes("//@id", "c.value('concat(local-name(.), .)', 'char(3)')"): "id7",
        nodes("//note/text()", "c.value('upper-case(.)', 'char')"): [("A",), ("D",)],
        nodes("/", "c.query('.')", "<a/>b"): "<a/>b",
        nodes("//none", "COUNT(*)"): 0,
        nodes("count(//b)", "1"): error(2374),
        nodes("data(//b)", "1"): error(2374),
    },
    "comparisons and arithmetic": {
        value('(//@n)[2] < "9"'): "true",
        value("(//@n)[2] < 9"): "false",
        value("(//@n)[1] < (//@n)[2]"): "false",
        value('data(//item[@on > "2024"])'): "tea",
        value("(4, 5) = (5, 6)"): "true",
        value("//item != 1"): "false",
        value("//@n eq 2"): error(2389),
        value('"1" = 1'): error(2234),
        value("1 = 2 or 2 = 2 and 3 = 3"): "true",
        value("-(2 + 3) * 4 - 7 mod 4"): "-23",
        value("0.1 + 0.2"): "0.3",
        value("7 div 2"): "3.5",
        value("7 div 0"): None,
        value("(//none)[1] + 1"): None,
        value("(//item)[1] + 1"): None,
        value('"1" + 1'): error(9308),
        value("(//@n)[2] * 250000"): "2.5E6",
        value("9007199254740993 + 2"): "9007199254740995",
        value("2.25e1"): "22.5",
        value("-3e-9"): "-3.0E-9",
        value("0e0"): "0.0E0",
        value('"say ""a"" &amp; b"'): 'say "a" & b',
        value('"a & b"'): error(2282),
    },
    "functions": {
        value("upper-case((//item)[2])"): "JAM",
        value('fn:lower-case("ÉA")'): "éa",
        query("distinct-values(/a)", "<a>x</a><a>y</a><a>x</a>"): "x y",
        value("min(//@n)"): "2",
        value("max(//@n)"): "10",
        value('max(("b", "a"))'): "b",
        value("max(//none)"): None,
        value("avg(//@*)"): "6.33333333333333",
        value("avg((1, 2))"): "1.5",
        value("sum(//@*)", "int"): 19,
        value("sum(//none)"): "0.0E0",
        value("sum(())"): "0",
        query("round(1.5), round(-1.5), floor(-0.5), ceiling(0.2)"): "2 -1 -1 1",
        value("number((//item)[1])"): None,
        value('substring("abcde", 0, 3)'): "ab",
        value('substring("abcde", 2.5)'): "cde",
        value("string-length((//note)[1])"): "3",
        value("string((//none)[1])"): "",
        value('contains((//item)[1], "ea")'): "true",
        value('contains(//item, "ea")'): error(2389),
        value('concat("a", 1)'): error(2364),
        value("empty(//none)"): "true",
        value("namespace-uri((/*)[1])", doc='<a xmlns="u"/>'): "u",
        value('starts-with("a", "b")'): error(2395),
        value("count()"): error(2236),
        value("count(1, 2)"): error(2238),
        value('id("a")'): REFUSED,
    },
    "casts and SQL values": {
        value("xs:integer(2.9)"): "2",
        value('xs:decimal("02.50")'): "2.5",
        value("xs:int((//item)[1])"): None,
        value('xs:byte("200")'): error(9319),
        value("1 cast as xs:string"): error(9301),
        value('xs:boolean("0")'): "false",
        value('xs:date(xs:dateTime("2024-03-09T01:02:03Z"))'): "2024-03-09Z",
        value('xs:dateTime("2024-03-09T02:00:00+02:00") = xs:dateTime("2024-03-09T00:00:00Z")'): (
            "true"
        ),
        value("xs:date(1)"): error(2365),
        value('xs:duration("P1D")'): REFUSED,
        variable("VARBINARY(9) = 0x01FF", 'xs:base64Binary(sql:variable("@v"))'): "Af8=",
        variable("VARBINARY(9) = 0x01FF", 'xs:hexBinary(sql:variable("@v"))'): "01FF",
        variable("CHAR(4) = 'Af8='", 'xs:base64Binary(sql:variable("@v"))', "binary(2)"): b"\1\xff",
        variable("CHAR(4) = '01ff'", 'xs:hexBinary(sql:variable("@v"))', "binary(2)"): b"\1\xff",
        variable("CHAR(2) = 'zz'", 'xs:hexBinary(sql:variable("@v"))'): None,
        variable("DATETIME2(1) = '2024-03-09 01:02:03.4'", 'xs:dateTime(sql:variable("@v"))'): (
            "2024-03-09T01:02:03.4"
        ),
        variable("DATETIMEOFFSET(0) = '2024-03-09 01:02 +03:00'"): "2024-03-09T01:02:00+03:00",
        variable("DATE = '20240309'"): "2024-03-09",
        variable("TIME(0) = '01:02'"): "01:02:00",
        variable("BIT = 1"): "true",
        variable("MONEY = 1.5"): "1.5",
        variable("REAL = 0.1"): "0.1",
        variable(f"BIGINT = {2**63 - 1}"): str(2**63 - 1),
        variable("INT"): None,
        variable("INT = 2", '(//item)[sql:variable("@v")]'): "Jam",
        variable("XML = '<a/>'"): error(9342),
        variable("SQL_VARIANT = 1"): error(9344),
        variable("INT", 'sql:variable("@w")'): error(9501),
        variable("INT", 'sql:variable("v")'): error(9519),
    },
    "constructors": {
        query('<r n="{count(//item)}" m="a""b"> {//b} <e/></r>'): (
            '<r n="2" m="a&quot;b"><b>c</b><e/></r>'
        ),
        query("<r>{1, 2}{3} {4}</r>"): "<r>1 234</r>",
        query("<r> a {{b}} &lt;<![CDATA[&]]></r>"): "<r> a {b} &lt;&amp;</r>",
        query("<r>{/shop/@id}</r>"): '<r id="7"/>',
        query('<r a="{//@n}" b=""/>'): '<r a="2 10" b=""/>',
        query('element r {attribute a {1}, text {"t"}, element e {}}'): '<r a="1">t<e/></r>',
        query("<!--c-->, <?p q?>"): "<!--c--><?p q?>",
        query('<r xmlns="u"><e xmlns=""/><f/></r>'): '<r xmlns="u"><e xmlns=""/><f/></r>',
        query('<r xmlns="u">{//*:b}</r>'): '<r xmlns="u"><b xmlns="">c</b></r>',
        query('declare namespace p="u"; <p:r p:a="1"><p:e/></p:r>'): (
            '<p:r xmlns:p="u" p:a="1"><p:e/></p:r>'
        ),
        query("if (//b) then <y/> else <n/>"): "<y/>",
        query('<r a="x{1}"/>'): error(9313),
        query('<r a="1" a="2"/>'): error(2271),
        query('<r id="1">{/shop/@id}</r>'): error(6308),
        query("<r><e/>{/shop/@id}</r>"): error(6307),
        query("<r></s>"): error(2323),
        query("<r>"): error(2209),
        query('element {"r"} {}'): error(9315),
        query('comment {"c"}'): error(9326),
        query("(<r/>)/e"): error(2373),
    },
    "insert": {
        modify("insert <n/> into (/tray)[1]"): '<tray k="1"><cup>a</cup>b<jug/><n/></tray>',
        modify("insert <n/> as first into /a[1]", "<a>t</a>"): "<a><n/>t</a>",
        modify("insert <n/> as last into /a[1]", "<a>t</a>"): "<a>t<n/></a>",
        modify("insert <n/> before (//jug)[1]"): '<tray k="1"><cup>a</cup>b<n/><jug/></tray>',
        modify("insert <n/> after (//cup)[1]"): '<tray k="1"><cup>a</cup><n/>b<jug/></tray>',
        modify("insert <n/> before (/a/text())[2]", "<a>s<b/>t</a>"): "<a>s<b/><n/>t</a>",
        modify("insert <n/> after (/a/text())[1]", "<a>s<b/>t</a>"): "<a>s<n/><b/>t</a>",
        modify("insert (<m/>, <n/>) after /a[1]", "<a/>"): "<a/><m/><n/>",
        modify("insert <n/> into .", ""): "<n/>",
        modify("insert <?p q?> before /a[1]", "<a/>"): "<?p q?><a/>",
        modify("insert <!-- c --> into /a[1]", "<a/>"): "<a><!-- c --></a>",
        modify('insert text {"<"} into /a[1]', "<a>t</a>"): "<a>t&lt;</a>",
        modify('insert text {" "} into /a[1]', "<a>t</a>"): "<a>t </a>",
        modify("insert <![CDATA[<n>]]> into /a[1]", "<a/>"): "<a>&lt;n&gt;</a>",
        modify('insert (attribute m {1}, attribute n {"&quot;"}) into /a[1]', "<a/>"): (
            '<a m="1" n="&quot;"/>'
        ),
        modify("insert /a/b into /a[1]", "<a><b/>t</a>"): "<a><b/>t<b/></a>",
        modify("insert /a/@k into /b[1]", '<a k="1"/><b/>'): '<a k="1"/><b k="1"/>',
        modify("insert if (/a/b) then () else <b/> into /a[1]", "<a/>"): "<a><b/></a>",
        modify("insert if (/a/b) then () else <b/> into /a[1]", "<a><b/></a>"): "<a><b/></a>",
        modify("insert <n/> into (/none)[1]"): TRAY,
        modify(
            'insert <n a="{sql:variable("@v")}">{sql:variable("@v")}</n> into .',
            "",
            ", @v CHAR(2) = '<\"'",
        ): '<n a="&lt;&quot;">&lt;"</n>',
        modify('insert <n>{sql:variable("@v")}</n> into .', "", ", @v INT"): "<n/>",
        modify('insert sql:variable("@v") into /a[1]', "<a/>", ", @v XML = '<m/>t<n/>'"): (
            "<a><m/>t<n/></a>"
        ),
        modify('insert sql:variable("@v") into /a[1]', "<a/>", ", @v XML"): "<a/>",
        modify('insert sql:variable("@x") into /a[1]', "<a/>"): "<a><a/></a>",
        modify('insert sql:variable("@v") into /*[1]', '<a xmlns="u"/>', ", @v XML = '<n/>'"): (
            '<a xmlns="u"><n xmlns=""/></a>'
        ),
        modify("insert <n/> into /*[1]", '<a xmlns="u"/>'): '<a xmlns="u"><n xmlns=""/></a>',
        modify(
            'declare default element namespace "u"; insert <n/> into /a[1]', '<a xmlns="u"/>'
        ): '<a xmlns="u"><n/></a>',
        modify('declare namespace p="u"; insert attribute p:n {1} into /a[1]', "<a/>"): (
            '<a xmlns:p="u" p:n="1"/>'
        ),
        modify(
            'insert attribute xsi:nil {"true"} into /a[1]', "<a/>"
        ): f'<a {XSI} xsi:nil="true"/>',
        modify("insert <n/> into /tray"): error(2226),
        modify('insert "t" into /tray[1]'): error(2207),
        modify('insert sql:variable("@v") into /tray[1]', given=", @v INT = 1"): error(2207),
        modify('insert <n>{sql:variable("@x")}</n> into /tray[1]'): error(9342),
        modify("insert attribute k {2} into /tray[1]"): error(6308),
        modify("insert attribute n {2} into ."): error(6307),
        modify("insert attribute n {2} after /tray[1]"): error(2258),
        modify("insert <n/> into (//@k)[1]"): error(2240),
        modify("insert <n/> before ."): error(2249),
        modify("insert <n/> into <m/>"): error(2359),
        modify("insert <n/> onto /tray[1]"): error(2248),
        modify('insert text {sql:variable("@v")} into .', given=", @v CHAR = CHAR(1)"): error(6309),
        modify("insert <b/> into (//a)[last()]", "<a>" * 128 + "</a>" * 128): error(6335),
    },
    "delete": {
        modify("delete /tray/cup"): '<tray k="1">b<jug/></tray>',
        modify("delete //@k"): "<tray><cup>a</cup>b<jug/></tray>",
        modify("delete //text()"): '<tray k="1"><cup/><jug/></tray>',
        modify("delete /tray/*[2]"): '<tray k="1"><cup>a</cup>b</tray>',
        modify("delete (//jug, //@k, //jug)"): "<tray><cup>a</cup>b</tray>",
        modify("delete //node()", "<a>s<!--c-->t<b/></a>u"): "",
        modify("delete /a/node()", "<a>s<!--c-->t<b/>u</a>"): "<a/>",
        modify("delete //comment()", "s<!--c-->t"): "st",
        modify("delete //processing-instruction()", "<?p q?><a/>"): "<a/>",
        modify("delete /*/*", '<a xmlns="u" xmlns:p="v"><p:b/></a>'): '<a xmlns="u" xmlns:p="v"/>',
        modify("delete /none"): TRAY,
        modify("delete /"): error(2264),
        modify("delete 1"): error(2264),
        modify("delete /tray/.."): error(2264),
    },
    "replace value of": {
        modify('replace value of (/a/text())[1] with "<"', "<a>t</a>"): "<a>&lt;</a>",
        modify("replace value of (/a/text())[2] with (1, 2)", "<a>s<b/>t</a>"): "<a>s<b/>1 2</a>",
        modify("replace value of /a[1]/@k with /a[1]/@k + 1", '<a k="1"/>'): '<a k="2"/>',
        modify(
            'replace value of /a[1]/@k with if (/b) then "y" else "n"', '<a k=""/>'
        ): '<a k="n"/>',
        modify('replace value of (/a/text())[1] with ""', "<a>t</a>"): "<a/>",
        modify("replace value of (/a/text())[1] with ()", "<a>t</a>"): "<a/>",
        modify("replace value of (/a/text())[1] with 1", "<a/>"): "<a/>",
        modify("replace value of (//text())[1] with /none"): error(6325),
        modify("replace value of (//@k)[1] with ()"): error(6320),
        modify("replace value of /tray/@k with 1"): error(2337),
        modify("replace value of (//cup)[1] with 1"): error(2356),
        modify("replace value of (//@k)[1] with <n/>"): error(9310),
        modify("replace value of (//@k)[1]"): error(2205),
    },
    "modify": {
        "DECLARE @x XML SET @x.modify('delete /a')": error(5302),
        "DECLARE @x INT = 1 SET @x.modify('delete /a')": error(258),
        "DECLARE @x XML = '' SELECT @x.modify('delete /a')": error(8137),
        modify("/tray"): error(6305),
        modify("DELETE /tray"): error(6305),
        modify("delete /tray tray"): error(2209),
        "DECLARE @x XML = '<a/>', @y XML = '<a/>' SELECT @y.exist('/a') SET @x.modify('delete /a') "
        "SELECT @y.exist('/a'), @x.exist('/a')": [(True, False)],
        "DECLARE @t TABLE (n INT, x XML) INSERT @t VALUES (1, '<a/>'), (2, '<a/>') UPDATE @t "
        "SET x.modify('insert attribute n {sql:column(\"n\")} into /a[1]'), n = 0 "
        "SELECT x FROM @t": [('<a n="1"/>',), ('<a n="2"/>',)],
        "DECLARE @t TABLE (x XML) INSERT @t VALUES ('<a/>') UPDATE t "
        "SET x.modify('insert sql:column(\"s.y\") into /a[1]') "
        "FROM @t t, (SELECT CAST('<b/>' AS XML) y) s SELECT x FROM @t": "<a><b/></a>",
        "DECLARE @t TABLE (x XML) INSERT @t VALUES (NULL) UPDATE @t SET x.modify('delete /a')": (
            error(5302)
        ),
    },
    "WITH XMLNAMESPACES": {
        "WITH XMLNAMESPACES ('u' AS p, DEFAULT 'v') SELECT 1 [p:a] FOR XML RAW('p:r'), ROOT": (
            '<root xmlns="v" xmlns:p="u"><p:r p:a="1"/></root>'
        ),
        "WITH XMLNAMESPACES ('u' AS p) SELECT NULL a FOR XML RAW, ELEMENTS XSINIL": (
            f'<row {XSI} xmlns:p="u"><a xsi:nil="true"/></row>'
        ),
        "WITH XMLNAMESPACES (DEFAULT 'u') SELECT CAST('<a/>' AS XML) FOR XML PATH": (
            '<row xmlns="u"><a xmlns=""/></row>'
        ),
        "WITH XMLNAMESPACES ('u' AS p) SELECT CAST('<a xmlns=\"u\"/>' AS XML).exist('/p:a')": True,
        "WITH XMLNAMESPACES ('v' AS p) SELECT CAST('<a xmlns=\"u\"/>' AS XML)"
        ".exist('declare namespace p = \"u\"; /p:a')": True,
        "DECLARE @t TABLE (x XML) INSERT @t VALUES ('<a xmlns=\"u\"/>'); WITH XMLNAMESPACES "
        "(DEFAULT 'u') UPDATE @t SET x.modify('insert <b/> into /a[1]') SELECT x FROM @t": (
            '<a xmlns="u"><b/></a>'
        ),
        "SELECT 'nl' [@xml:lang] FOR XML PATH": '<row xml:lang="nl"/>',
        "SELECT 1 [p:a] FOR XML PATH": error(6846),
        "WITH XMLNAMESPACES ('u' AS p) SELECT 1 [q:a] FOR XML RAW": error(6846),
        "WITH XMLNAMESPACES ('u' AS xsi) SELECT 1 a FOR XML RAW, ELEMENTS XSINIL": error(6873),
        "WITH XMLNAMESPACES ('u' AS xml) SELECT 1 a FOR XML RAW": error(6872),
        "WITH XMLNAMESPACES ('u' AS xmlns) SELECT 1 a FOR XML RAW": error(6871),
        "WITH XMLNAMESPACES ('' AS p) SELECT 1 a FOR XML RAW": error(6874),
    },
    "FOR XML RAW": {
        "SELECT 1 a, NULL b, '<\"' c FOR XML RAW": '<row a="1" c="&lt;&quot;"/>',
        "SELECT 1 a, '' b FOR XML RAW('r'), ELEMENTS, ROOT('t')": "<t><r><a>1</a><b></b></r></t>",
        "SELECT 1 a FOR XML RAW(''), ELEMENTS": "<a>1</a>",
        "SELECT 0x01FF a FOR XML RAW, BINARY BASE64": '<row a="Af8="/>',
        "SELECT CAST('<b/>' AS XML) a, 1 c FOR XML RAW": '<row c="1"><a><b/></a></row>',
        "SELECT 1 [a b], 2 [1_x], 3 [c_d] FOR XML RAW": (
            '<row a_x0020_b="1" _x0031__x005F_x="2" c_d="3"/>'
        ),
        "SELECT 1 [a😀] FOR XML RAW": '<row a_x01F600_="1"/>',
        "SELECT 'u' [xmlns:p], 1 [p:a] FOR XML RAW": '<row xmlns:p="u" p:a="1"/>',
        "SELECT CHAR(9) + CHAR(13) + CHAR(2) a FOR XML RAW": '<row a="&#x09;&#x0D;&#x02;"/>',
        "SELECT CAST(1.5 AS REAL) a, 1.5e0 b FOR XML RAW": (
            '<row a="1.5000000e+000" b="1.500000000000000e+000"/>'
        ),
        "SELECT CAST(2.50 AS SQL_VARIANT) a, CAST(CAST('20240309' AS DATE) AS SQL_VARIANT) b "
        "FOR XML RAW": '<row a="2.50" b="2024-03-09"/>',
        "SELECT CHAR(2) a FOR XML RAW, TYPE": error(6841),
        "SELECT 1 FOR XML RAW": error(6809),
        "SELECT 1 a, 2 a FOR XML RAW": error(6810),
        "SELECT 1 a FOR XML RAW('')": error(6864),
        "SELECT 1 a FOR XML RAW('r r')": error(6850),
        "SELECT 1 a FOR XML RAW, ROOT('')": error(6861),
        "SELECT 1 a FOR XML RAW, XMLSCHEMA": REFUSED,
    },
    "FOR XML AUTO": {
        "SELECT p.a, c.b, p.a + 1 d FROM (VALUES (1)) p(a), (VALUES (2), (3)) c(b) ORDER BY b "
        "FOR XML AUTO": '<p a="1"><c b="2" d="2"/><c b="3" d="2"/></p>',
        "SELECT p.a, c.b, p.d FROM (VALUES (1, 4)) p(a, d), (VALUES (2)) c(b) "
        "FOR XML AUTO, ELEMENTS": "<p><a>1</a><d>4</d><c><b>2</b></c></p>",
        "SELECT p.x, c.b FROM (SELECT CAST('t' AS XML)) p(x), (VALUES (2), (3)) c(b) ORDER BY b "
        "FOR XML AUTO": '<p><x>t</x><c b="2"/></p><p><x>t</x><c b="3"/></p>',
        "SELECT a FROM (VALUES (1), (1)) [p q](a) FOR XML AUTO": '<p_x0020_q a="1"/>' * 2,
        "SELECT 1 a FOR XML AUTO": error(6800),
    },
    "FOR XML PATH": {
        "SELECT 1 [@a], 2 [b/@c], 3 [b/d], 4 e, 5 [b/d] FOR XML PATH": (
            '<row a="1"><b c="2"><d>3</d></b><e>4</e><b><d>5</d></b></row>'
        ),
        "SELECT 1 a, 2 a, NULL, 3 a FOR XML PATH('')": "<a>12</a><a>3</a>",
        "SELECT n [data()] FROM (VALUES (1), (2)) t(n) FOR XML PATH('')": "1 2",
        "SELECT 1 [text()], 2 [*], 3 [node()], 4 FOR XML PATH": "<row>1234</row>",
        "SELECT '<' [a/comment()], 'q' [processing-instruction(p)] FOR XML PATH('')": (
            "<a><!--<--></a><?p q?>"
        ),
        "SELECT NULL [a/b], NULL [comment()] FOR XML PATH": "<row/>",
        "SELECT NULL a, NULL a FOR XML PATH, ELEMENTS XSINIL": f'<row {XSI}><a xsi:nil="true"/></row>',
        "SELECT '  ' FOR XML PATH('')": " &#x20;",
        "SELECT (SELECT ' ' FOR XML PATH(''), TYPE).value('.', 'varchar(9)')": " ",
        "DECLARE @x XML = (SELECT ' ' a FOR XML PATH('')) SELECT @x.value('.', 'varchar(9)')": " ",
        "SELECT (SELECT 1 b FOR XML PATH(''), TYPE) a, (SELECT 1 b FOR XML PATH('')) c "
        "FOR XML PATH('')": "<a><b>1</b></a><c>&lt;b&gt;1&lt;/b&gt;</c>",
        "SELECT CAST(0x01 AS SQL_VARIANT) a FOR XML PATH('')": "<a>AQ==</a>",
        "SELECT (SELECT 1 a WHERE 1 = 0 FOR XML PATH, ROOT)": None,
        "SELECT 1 a, 2 [@b] FOR XML PATH": error(6852),
        "SELECT 1 [@a], 2 [@a] FOR XML PATH": error(6810),
        "SELECT 1 [a//b] FOR XML PATH": error(6849),
        "SELECT 1 [a b] FOR XML PATH": error(6850),
        "SELECT 1 [@] FOR XML PATH": error(6850),
        "SELECT 1 a FOR XML PATH('<')": error(6850),
        "SELECT 'u' [@xmlns] FOR XML PATH": error(6867),
        "SELECT CAST('' AS XML) [@a] FOR XML PATH": error(6851),
        "SELECT CAST('' AS XML) [text()] FOR XML PATH": error(6853),
        "SELECT 1 [processing-instruction()] FOR XML PATH": error(6854),
        "SELECT 1 [processing-instruction(xml)] FOR XML PATH": error(6879),
        "SELECT '--' [comment()] FOR XML PATH": error(9322),
    },
}


@pytest.mark.parametrize("page", PAGES)
def test_page(outcome, page):
    found = {text: outcome(text) for text in PAGES[page]}
    assert [(text[:300], got) for text, got in found.items() if got != PAGES[page][text]] == []


def test_a_child_process_modifies_as_the_daemon_does(outcome, monkeypatch):
    monkeypatch.setattr(jobs, "ON_LOOP", 0)
    monkeypatch.setattr(jobs, "ON_THREAD", 0)
    many, change = "<a/>" * 1000, 'insert <b>{sql:variable("@v")}</b> into .'
    assert outcome(modify(change, many, ", @v DATE = '20240309'")) == many + "<b>2024-03-09</b>"
    assert outcome(modify("delete /a/..", many)) == error(2264)


def test_a_result_that_multiplies_its_input_is_bounded(outcome, monkeypatch):
    monkeypatch.setattr("brokerd.sql.values.types.MAX_VALUE", 10_000)
    doc = "<a>" * 20 + "t" * 1000 + "</a>" * 20
    for text in (query("//a", doc), query("data(//a)", doc), modify("insert //a into .", doc)):
        assert outcome(text) == error(60201)
