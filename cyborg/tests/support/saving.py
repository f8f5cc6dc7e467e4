"""The ways in which editors save a text."""

SAVED = {
    "with a byte order mark": lambda text: text.encode("utf-8-sig"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "with spaces at the ends of lines": lambda text: text.replace("\n", "  \n").encode(),
    "indented, as pasted from a page": lambda text: ("  " + text.replace("\n", "\n  ")).encode(),
    "without the last newline": lambda text: text.rstrip().encode(),
}
UTF_16 = {
    "by PowerShell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "as big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}
