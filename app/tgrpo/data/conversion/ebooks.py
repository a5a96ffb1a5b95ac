"""EPUB: its chapters are web pages, read in the book's order."""

import posixpath
import re
from urllib.parse import unquote
from xml.etree import ElementTree

from tgrpo.data.conversion.archives import open_archive
from tgrpo.data.conversion.converted import Converted, Unreadable, first_title
from tgrpo.data.conversion.web_pages import convert_html

_SELF_CLOSED = re.compile(rb"<(?!br\b)([\w:]+)((?:\s[^<>]*)?)/>")


def convert_xhtml(raw: bytes) -> Converted:
    """In HTML, an element such as <title/> or <script/> would hold all that follows it."""
    return convert_html(_SELF_CLOSED.sub(rb"<\1\2></\1>", raw))


def convert_epub(raw: bytes) -> Converted:
    with open_archive(raw) as archive:
        members = set(archive.namelist())
        container = ElementTree.fromstring(archive.read("META-INF/container.xml"))
        path = container.findall(".//{*}rootfile")[0].attrib["full-path"]
        package, locked = ElementTree.fromstring(archive.read(path)), set[str]()
        if "META-INF/encryption.xml" in members:
            listed = ElementTree.fromstring(archive.read("META-INF/encryption.xml"))
            locked = {unquote(each.get("URI", "")) for each in listed.iterfind(".//{*}CipherReference")}
        links = {item.get("id"): unquote(item.get("href", "")) for item in package.iterfind("{*}manifest/*")}
        order = (links.get(item.get("idref"), "") for item in package.iterfind("{*}spine/*"))
        names = [posixpath.normpath(posixpath.join(posixpath.dirname(path), link)) for link in order]
        if locked.intersection(names):
            raise Unreadable("it is locked by DRM")
        chapters = [convert_xhtml(archive.read(name)) for name in names if name in members]
    losses = [loss for chapter in chapters for loss in chapter.losses]
    losses += [f"its chapter {name} is missing" for name in names if name not in members]
    text = "\n\n".join(chapter.text for chapter in chapters if chapter.text)
    return Converted(first_title(package.findtext(".//{*}title") or ""), text, losses)
