"""The codes of types on the wire, and what their forms share."""

import codecs

from brokerd.sql.values import dates

NULL, IMAGE, TEXT, GUID, INTN, NTEXT, VARIANT = 0x1F, 0x22, 0x23, 0x24, 0x26, 0x63, 0x62
DATE, TIME, DATETIME2, DATETIMEOFFSET = 0x28, 0x29, 0x2A, 0x2B
BITN, DECIMAL, NUMERIC, FLOATN, MONEYN, DATETIMEN = 0x68, 0x6A, 0x6C, 0x6D, 0x6E, 0x6F
UDT, XML, TABLE = 0xF0, 0xF1, 0xF3

#: The types of one width: each with its code, its code where it may be NULL, and that width.
FIXED = {
    "tinyint": (0x30, INTN, 1),
    "smallint": (0x34, INTN, 2),
    "int": (0x38, INTN, 4),
    "bigint": (0x7F, INTN, 8),
    "bit": (0x32, BITN, 1),
    "real": (0x3B, FLOATN, 4),
    "float": (0x3E, FLOATN, 8),
    "smallmoney": (0x7A, MONEYN, 4),
    "money": (0x3C, MONEYN, 8),
    "smalldatetime": (0x3A, DATETIMEN, 4),
    "datetime": (0x3D, DATETIMEN, 8),
    "uniqueidentifier": (GUID, GUID, 16),
}
SCALED = {"date": DATE, "time": TIME, "datetime2": DATETIME2, "datetimeoffset": DATETIMEOFFSET}
SIZED = {"varbinary": 0xA5, "varchar": 0xA7, "binary": 0xAD, "char": 0xAF}
SIZED |= {"nvarchar": 0xE7, "nchar": 0xEF}

#: The size of a (max) type, and the length of a NULL of any other sized one.
UNLIMITED = 0xFFFF
#: A (max) value comes in chunks, after its length or one of these.
NULL_IN_CHUNKS, UNKNOWN_LENGTH = 2**64 - 1, 2**64 - 2
#: SQL_Latin1_General_CP1_CI_AS, which tells drivers that varchar is Windows-1252.
COLLATION = bytes.fromhex("0904D00034")
EPOCH = dates.YEAR_1900

# Windows gives the five bytes that Python's codec lacks to the control characters.
_CHARACTERS = "".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(256))
_BYTES = codecs.charmap_build(_CHARACTERS)


def from_code_page(content: bytes | bytearray) -> str:
    return codecs.charmap_decode(content, "strict", _CHARACTERS)[0]


def to_code_page(text: str) -> bytes:
    return text.encode() if text.isascii() else codecs.charmap_encode(text, "replace", _BYTES)[0]


def clock_width(scale: int) -> int:
    return 3 + (scale > 2) + (scale > 4)
