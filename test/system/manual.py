"""Runs a page of the manual as its reader would."""

import re

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//) (\S+\.\w+)\n")


def sections_of(page):
    parts = re.split(r"^## (.*)\n", page.read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def follow(text, folder, shell):
    """A block that starts with a file name is saved, an `sh` one run, and a `text` one expected."""
    script, expected = "", []
    for language, code in BLOCK.findall(text):
        if language == "sh":
            script += code
        elif language == "text":
            expected += code.splitlines()
        else:
            (folder / FILE_NAME.match(code)[1]).write_text(code)
    said = shell(script).splitlines()
    assert expected
    for line in expected:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, one) for one in said), (line, said)
    return said
