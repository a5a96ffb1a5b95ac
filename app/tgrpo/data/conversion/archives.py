"""Opening the zip file that a docx, pptx or epub file is."""

import io
import zipfile

from tgrpo.core.files import MAX_DATA_BYTES, MEGABYTE
from tgrpo.data.conversion.converted import Unreadable

_OLD_OFFICE_MARK = b"\xd0\xcf\x11\xe0"
_MOST_GROWTH = 200  # real documents grow 5 to 50 times
_ANY_GROWTH_UNDER = 4 * MEGABYTE


def open_archive(raw: bytes) -> zipfile.ZipFile:
    if raw.startswith(_OLD_OFFICE_MARK):
        raise Unreadable("it has a password, or is in Office's old format. Save it as a plain docx or pptx file")
    archive = zipfile.ZipFile(io.BytesIO(raw))
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_DATA_BYTES:
        raise Unreadable(f"it unpacks to over {MAX_DATA_BYTES // MEGABYTE} MB")
    for member in archive.infolist():
        is_markup = member.filename.lower().endswith(("ml", ".htm"))
        if is_markup and member.file_size > max(_MOST_GROWTH * member.compress_size, _ANY_GROWTH_UNDER):
            raise Unreadable(f"its text unpacks to over {_MOST_GROWTH} times its size, which is the limit")
    return archive
